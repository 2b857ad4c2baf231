#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace tutti {

/// Which ranks share memory. Hosts are numbered in the order of their lowest ranks.
class Hosts {
 public:
  /// Ranks with equal labels are on one host.
  template <class Label>
  explicit Hosts(const std::vector<Label>& labels) {
    for (const Label& label : labels) {
      const auto known = std::ranges::find_if(
          ranks_, [&](const std::vector<int>& ranks) { return labels[ranks[0]] == label; });
      const auto host = static_cast<int>(known - ranks_.begin());
      if (known == ranks_.end()) ranks_.emplace_back();
      ranks_[host].push_back(static_cast<int>(of_.size()));
      of_.push_back(host);
    }
  }

  int count() const { return static_cast<int>(ranks_.size()); }
  int of(int rank) const { return of_[rank]; }
  const std::vector<int>& by_rank() const { return of_; }
  /// Ascending.
  const std::vector<int>& ranks(int host) const { return ranks_[host]; }
  /// How many ranks the largest host has.
  int largest() const {
    return static_cast<int>(std::ranges::max_element(ranks_, {}, &std::vector<int>::size)->size());
  }
  /// The rank's place among those of its host.
  int local_index(int rank) const {
    const std::vector<int>& neighbours = ranks(of(rank));
    return static_cast<int>(std::ranges::lower_bound(neighbours, rank) - neighbours.begin());
  }
  /// In the tree along which news travels: the first rank of a host is the parent of the others,
  /// and those first ranks form a binary tree. `rank` is not 0.
  int parent_of(int rank) const {
    const int first = ranks(of(rank))[0];
    return rank != first ? first : ranks((of(rank) - 1) / 2)[0];
  }
  /// In the ring that visits the ranks host by host.
  int successor_of(int rank) const {
    const std::vector<int>& neighbours = ranks(of(rank));
    return rank != neighbours.back() ? neighbours[local_index(rank) + 1]
                                     : ranks((of(rank) + 1) % count())[0];
  }

 private:
  std::vector<int> of_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace tutti
