// Rank tables, and communicators from them.

#include <fmt/format.h>
#include <tutti/table.h>

#include <numeric>

#include "api/boundary.hpp"
#include "bootstrap/rank_table.hpp"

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

std::vector<int> members_of(const tutti_table& table, const int* ranks, int count) {
  const int size = tutti_table_size(&table);
  if (ranks == nullptr) {
    std::vector<int> all(size);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  if (count < 1 || count > size) {
    fail_argument("the list has {} ranks, but must have 1 to {}.", count, size);
  }
  std::vector<bool> listed(size);
  for (const int rank : std::span(ranks, count)) {
    if (entry(&table, rank) == nullptr) {
      fail_argument("the list has rank {}, but \"{}\" has ranks 0 to {}.", rank, table.path,
                    size - 1);
    }
    if (listed[rank]) fail_argument("the list has rank {} twice.", rank);
    listed[rank] = true;
  }
  return {ranks, ranks + count};
}

bool is_unset(const char* option, const char* setting) {
  return (option == nullptr || *option == '\0') && environment(setting).empty();
}

tutti_status join(const tutti_table& table, const std::vector<int>& members,
                  tutti_comm_options options, tutti_comm** comm) {
  const auto size = static_cast<int>(members.size());
  if (options.size != 0 && options.size != size) {
    fail_argument("the size is {}, but \"{}\" gives {} ranks.", options.size, table.path, size);
  }
  if (options.rank < 0 || options.rank >= size) {
    fail_argument("there is no rank {} among the {} that \"{}\" gives.", options.rank, size,
                  table.path);
  }
  const auto host_of = [&](int member) { return table.content.ranks[member].host; };
  const int host = host_of(members[options.rank]);
  const auto neighbours = static_cast<int>(std::ranges::count(members, host, host_of));
  options.struct_size = sizeof options;
  options.size = size;
  if (options.local_size == 0) options.local_size = neighbours;

  const std::string& label = table.content.hosts[host].name;
  std::string rendezvous;
  if (neighbours < size) {
    if (is_unset(options.host, "TUTTI_HOST")) options.host = label.c_str();
    if (is_unset(options.rendezvous, "TUTTI_RENDEZVOUS")) {
      rendezvous = table.content.rendezvous(members[0]);
      if (rendezvous.empty()) {
        fail_argument(
            "rank table \"{}\" has no IP address for the host of rank {}, where the ranks meet. "
            "Give it one (host_ip), or set TUTTI_RENDEZVOUS.",
            table.path, members[0]);
      }
      options.rendezvous = rendezvous.c_str();
    }
  }
  // Across hosts the port keeps jobs apart, and each host's `tutti run` has a job id of its own.
  const std::string job = neighbours < size ? "" : environment("TUTTI_JOB_ID");
  const std::string name = fmt::format("{}\n{}\n{}", table.digest, fmt::join(members, ","), job);
  tutti_unique_id id{};
  if (options.id == nullptr) {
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
    const std::vector<int> members = members_of(required(table, "the table"), ranks, count);
    joined = join(*table, members, read_comm_options(options), comm);
  });
  return prepared != TUTTI_OK ? prepared : joined;
}
