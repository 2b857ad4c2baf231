#include "hccl/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <numeric>
#include <vector>

namespace tutti::cann {

Table::Table(const char* path) : path_(&required(path, "the rank table's path")) {
  tutti_table* table = nullptr;
  const tutti_status status = tutti_table_load(path, &table);
  if (status == TUTTI_ERROR_SYSTEM) {
    Failure failure(TUTTI_ERROR_INVALID_ARGUMENT, tutti_last_error());
    failure.unreadable_file = true;
    throw Failure(failure);
  }
  check(status);
  native_.reset(table);
}

std::string Table::name() const {
  return fmt::format("hccl_{}", tutti_table_digest(native_.get()));
}

void Table::check_size(int rank_size) const {
  if (rank_size == size()) return;
  fail_argument("rankSize is {}, but rank table \"{}\" has {} ranks.", rank_size, path_, size());
}

std::shared_ptr<Communicator> Table::join(std::span<const uint32_t> members, uint32_t rank,
                                          const std::string& purpose,
                                          const CommOptions& options) const {
  std::vector<int> ranks(members.begin(), members.end());
  if (ranks.empty()) {
    ranks.resize(size());
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  const auto host_of = [&](int member) { return tutti_table_host(native_.get(), member); };
  const bool one_host = std::ranges::count(ranks, host_of(ranks[0]), host_of) == std::ssize(ranks);
  // Each host may have a launcher of its own, so only the table can name a job that spans them.
  const std::string meeting = fmt::format("{}\n{}\n{}", name(), fmt::join(ranks, ","), purpose);
  const tutti_unique_id id = one_host ? id_in_job(meeting) : id_named(meeting);

  const tutti_comm_options given =
      options.native(id, static_cast<int>(std::min<uint32_t>(rank, INT_MAX)), 0);
  tutti_comm* made = nullptr;
  check(tutti_comm_init_from_table(native_.get(), ranks.data(), static_cast<int>(ranks.size()),
                                   &given, &made));
  return std::make_shared<Communicator>(made, options);
}

}  // namespace tutti::cann
