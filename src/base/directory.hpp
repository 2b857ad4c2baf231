#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

namespace tutti {

/// The addresses of a process that its peers' programs may reach. It lies in shared memory, starts
/// as zeros, and has one writer at a time; readers take no lock.
///
/// It is a treap: a search tree by address that is also a heap by a hash of the address, which
/// keeps it shallow. So a look-up or a change takes logarithmic time.
class Directory {
 public:
  static constexpr size_t kMostRanges = size_t{1} << 18;

  /// Whether one range holds all of these bytes.
  bool covers(uint64_t address, uint64_t bytes) const;

  /// With `join`, ranges that it overlaps or touches become one with it.
  void add(uint64_t address, uint64_t bytes, bool join);
  void remove(uint64_t address, uint64_t bytes);

  struct Range {
    uint64_t start;
    uint64_t end;
  };
  /// In ascending order. For the writer alone.
  std::vector<Range> list() const;

 private:
  using NodeIndex = std::atomic<uint32_t>;  // an index of nodes_, where 0 means none
  struct Node {
    std::atomic<uint64_t> start;
    std::atomic<uint64_t> end;
    NodeIndex lower;
    NodeIndex higher;
  };
  static constexpr Range kNone{UINT64_MAX, UINT64_MAX};

  /// The first range that ends after `address`, or kNone.
  Range first_after(uint64_t address) const;
  /// Takes the addresses of `range` from the ranges that have them, and lists it if `keep` is set.
  void replace(Range range, bool keep);
  void insert(Range range);
  void erase(uint64_t start);

  std::atomic<uint64_t> version_;  // odd while the writer is at work
  NodeIndex root_;
  uint32_t count_;
  uint32_t spare_;  // the first erased node; each links to the next as its lower one
  std::array<Node, kMostRanges + 1> nodes_;
};

}  // namespace tutti
