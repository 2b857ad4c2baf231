#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "transport/recorder_state.hpp"

namespace tutti {

/// The list with which a rank waits in tutti_comm_subgroup, in shared memory that starts as zeros.
/// One thread at a time writes it.
class SubgroupNotice {
 public:
  /// A notice lapses unless it is renewed: its rank may have been stopped on the way out of the
  /// call.
  static constexpr std::chrono::milliseconds kHoldsFor{250};

  void put(std::span<const int> ranks) {
    List list{nanoseconds_of(now() + kHoldsFor), ranks.size(), {}};
    std::ranges::copy(ranks, list.ranks.begin());
    list_.store(list);
  }

  /// Empty if the rank is not waiting.
  std::vector<int> get() const {
    const List list = list_.load();
    if (nanoseconds_of(now()) >= list.lapses) return {};
    return {list.ranks.begin(), list.ranks.begin() + std::min<size_t>(list.count, kMaxRanks)};
  }

 private:
  struct List {
    uint64_t lapses;
    uint64_t count;
    std::array<uint16_t, kMaxRanks> ranks;
  };

  Published<List> list_;
};

}  // namespace tutti
