#include "comm/membership/subgroup_check.hpp"

namespace tutti {
namespace {

// Most calls are over by then, and have cost nothing.
constexpr std::chrono::milliseconds kFirstListCheckAfter{200};
constexpr std::chrono::milliseconds kCheckListsEvery{40};
// What we know of a rank may be this old: its notice holds so long, and so does a copy of that.
constexpr auto kCycleMustLast = 2 * SubgroupNotice::kHoldsFor + 2 * kCheckListsEvery;

}  // namespace

SubgroupCheck::SubgroupCheck(const Fabric& parent, Calls& calls, std::span<const int> ranks)
    : parent_(parent),
      calls_(calls),
      ranks_(ranks.begin(), ranks.end()),
      next_look_(now() + kFirstListCheckAfter) {
  const std::lock_guard lock(calls_.mutex);
  ++calls_.count;
}

SubgroupCheck::~SubgroupCheck() {
  const std::lock_guard lock(calls_.mutex);
  --calls_.count;
  if (has_shown_) parent_.host().subgroup_notice(parent_.rank()).put({});
}

// A rank whose threads make several subgroups at once holds up none of them for another's sake.
bool SubgroupCheck::show_list() {
  const std::lock_guard lock(calls_.mutex);
  if (calls_.count != 1) return false;
  parent_.host().subgroup_notice(parent_.rank()).put(ranks_);
  return has_shown_ = true;
}

void SubgroupCheck::look() {
  if (now() < next_look_) return;
  next_look_ = now() + kCheckListsEvery;
  const std::optional<Error> cycle = show_list() ? find_cycle() : std::nullopt;
  if (!cycle) return cycle_is_certain_.reset();
  if (!cycle_is_certain_) cycle_is_certain_.emplace(kCycleMustLast);
  if (cycle_is_certain_->has_passed()) parent_.fail(*cycle);
}

std::optional<Error> SubgroupCheck::find_cycle() const {
  const int me = parent_.rank();
  std::vector<int> to_visit;
  std::vector<bool> seen(parent_.size());
  seen[me] = true;
  const auto follow = [&](int waiter, std::span<const int> list) {
    // A cycle through a first rank is left to the first ranks, so that few ask many.
    if (list[0] == waiter && ranks_[0] != me) return;
    for (const int awaited : list[0] == waiter ? list : list.first(1)) {
      if (!seen[awaited]) to_visit.push_back(awaited);
      seen[awaited] = true;
    }
  };
  follow(me, ranks_);
  while (!to_visit.empty()) {
    const int other = to_visit.back();
    to_visit.pop_back();
    const std::vector<int> theirs = parent_.subgroup_awaited_by(other);
    if (theirs.empty() || theirs == ranks_) continue;
    if (std::ranges::count(theirs, me) != 0) {
      return Error(TUTTI_ERROR_MISMATCH,
                   fmt::format("rank {} asks for a subgroup of {}, but rank {} for one of {}, and "
                               "each holds the other up. Pass the same list on every member, and "
                               "make subgroups in the same order.",
                               other, name_ranks(theirs), me, name_ranks(ranks_)),
                   other);
    }
    follow(other, theirs);
  }
  return std::nullopt;
}

}  // namespace tutti
