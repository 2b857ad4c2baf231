#include "bootstrap/table_group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "bootstrap/launcher.hpp"

namespace tutti {

TableGroup::TableGroup(const RankTable& table, std::string path, const int* ranks, int count)
    : table_(table), path_(std::move(path)) {
  const auto all = static_cast<int>(table.ranks.size());
  if (ranks == nullptr) {
    members_.resize(all);
    std::iota(members_.begin(), members_.end(), 0);
    return;
  }
  if (count < 1 || count > all) {
    fail_argument("the list has {} ranks, but must have 1 to {}.", count, all);
  }
  std::vector<bool> listed(all);
  for (const int rank : std::span(ranks, count)) {
    if (rank < 0 || rank >= all) {
      fail_argument("the list has rank {}, but \"{}\" has ranks 0 to {}.", rank, path_, all - 1);
    }
    if (listed[rank]) fail_argument("the list has rank {} twice.", rank);
    listed[rank] = true;
    members_.push_back(rank);
  }
}

void TableGroup::check_place(int rank, int claimed_size) const {
  if (claimed_size != 0 && claimed_size != size()) {
    fail_argument("the size is {}, but \"{}\" gives {} ranks.", claimed_size, path_, size());
  }
  if (rank < 0 || rank >= size()) {
    fail_argument("there is no rank {} among the {} that \"{}\" gives.", rank, size(), path_);
  }
}

int TableGroup::local_size(int rank) const {
  int neighbours = 0;
  for (int other = 0; other < size(); ++other) {
    if (host_index(other) == host_index(rank)) ++neighbours;
  }
  return neighbours;
}

std::span<const int> TableGroup::global_ranks() const {
  const bool is_whole = members_.size() == table_.ranks.size() && std::ranges::is_sorted(members_);
  return is_whole ? std::span<const int>() : members_;
}

std::string TableGroup::rendezvous() const {
  std::string address = table_.rendezvous(members_[0]);
  if (address.empty()) {
    fail_argument(
        "rank table \"{}\" has no IP address for the host of rank {}, where the ranks meet. "
        "Give it one (host_ip), or set TUTTI_RENDEZVOUS.",
        path_, members_[0]);
  }
  return address;
}

std::string TableGroup::name() const {
  // Each host may have a launcher of its own, whose names the other hosts do not know.
  const LauncherHints hints = launcher_hints();
  const bool one_launcher =
      hints.size == size() && global_ranks().empty() && environment("TUTTI_JOB_ID").empty();
  const std::string job = !spans_hosts() ? job_name_on_host() : one_launcher ? hints.name : "";
  return fmt::format("{}\n{}\n{}", table_.digest(), fmt::join(members_, ","), job);
}

}  // namespace tutti
