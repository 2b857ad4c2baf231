// Rank tables, and communicators from them.

#include <tutti/table.h>

#include "api/boundary.hpp"
#include "bootstrap/rank_table.hpp"
#include "bootstrap/table_group.hpp"

using namespace tutti;

struct tutti_table {
  std::string path;
  RankTable content;
  std::string digest = content.digest();
};

namespace {

const RankTable::Rank* entry(const tutti_table* table, int rank) {
  return rank >= 0 && rank < tutti_table_size(table) ? &table->content.ranks[rank] : nullptr;
}

bool is_unset(const char* option, const char* setting) {
  return (option == nullptr || *option == '\0') && environment(setting).empty();
}

tutti_status join(const TableGroup& group, tutti_comm_options options, tutti_comm** comm) {
  group.check_place(options.rank, options.size);
  options.struct_size = sizeof options;
  options.size = group.size();
  if (options.local_size == 0) options.local_size = group.local_size(options.rank);
  if (options.global_ranks == nullptr) options.global_ranks = group.global_ranks().data();

  std::string rendezvous;
  if (group.spans_hosts()) {
    if (is_unset(options.host, "TUTTI_HOST")) options.host = group.host(options.rank).c_str();
    if (is_unset(options.rendezvous, "TUTTI_RENDEZVOUS")) {
      rendezvous = group.rendezvous();
      options.rendezvous = rendezvous.c_str();
    }
  }
  tutti_unique_id id{};
  if (options.id == nullptr) {
    const std::string name = group.name();
    if (const tutti_status status = tutti_unique_id_from_name(name.c_str(), &id)) return status;
    options.id = &id;
  }
  return tutti_comm_init_with(&options, comm);
}

}  // namespace

tutti_status tutti_table_load(const char* path, tutti_table** table) {
  return guarded([&] {
    required(table, "the place for the table") = nullptr;
    required(path, "the path");
    *table = new tutti_table{path, read_rank_table(path)};
  });
}

tutti_status tutti_table_destroy(tutti_table* table) {
  delete table;
  return TUTTI_OK;
}

int tutti_table_size(const tutti_table* table) {
  return table != nullptr ? static_cast<int>(table->content.ranks.size()) : -1;
}

int tutti_table_host(const tutti_table* table, int rank) {
  const RankTable::Rank* found = entry(table, rank);
  return found != nullptr ? found->host : -1;
}

int tutti_table_device(const tutti_table* table, int rank) {
  const RankTable::Rank* found = entry(table, rank);
  return found != nullptr ? found->device : -1;
}

const char* tutti_table_digest(const tutti_table* table) {
  return table != nullptr ? table->digest.c_str() : "";
}

tutti_status tutti_comm_init_from_table(const tutti_table* table, const int* ranks, int count,
                                        const tutti_comm_options* options, tutti_comm** comm) {
  tutti_status joined = TUTTI_OK;
  const tutti_status prepared = guarded([&] {
    required(comm, "the place for the new communicator") = nullptr;
    required(table, "the table");
    const TableGroup group(table->content, table->path, ranks, count);
    joined = join(group, read_comm_options(options), comm);
  });
  return prepared != TUTTI_OK ? prepared : joined;
}
