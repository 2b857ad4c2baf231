#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "base/types.hpp"

namespace tutti {

/// The addresses of a process that its peers' programs may reach. It lies in shared memory, starts
/// as zeros, and has one writer at a time; readers take no lock.
class Directory {
 public:
  static constexpr size_t kMostRanges = size_t{1} << 18;

  /// Whether one range holds all of these bytes.
  bool covers(uint64_t address, uint64_t bytes) const;

  /// With `join`, ranges that it overlaps or touches become one with it; otherwise there are none.
  void add(uint64_t address, uint64_t bytes, bool join);
  void remove(uint64_t address, uint64_t bytes);

  struct Range {
    uint64_t start;
    uint64_t end;
  };
  /// For the writer alone.
  std::vector<Range> list() const;

 private:
  Range at(size_t index) const;
  /// The first of the `count` ranges that ends after `address`.
  size_t first_after(uint64_t address, size_t count) const;
  void replace(size_t first, size_t last, std::initializer_list<Range> with);

  std::atomic<uint64_t> version_;  // odd while the writer is at work
  std::atomic<uint64_t> count_;
  std::array<std::array<std::atomic<uint64_t>, 2>, kMostRanges> ranges_;  // ascending
};

/// A peer's request that the owner copy to or from memory that the peer cannot map.
struct CopyRequest {
  enum State : uint32_t { idle, claimed, asked, done, refused, abandoned };

  std::atomic<uint32_t> state;
  bool writes;
  uint64_t address;
  uint64_t bytes;
  alignas(kCacheLine) std::array<std::byte, 256 * kKiB> data;
};

/// The start of every arena's file.
struct ArenaHead {
  std::atomic<uint64_t> base;  ///< the address at which its owner has the file
  std::atomic<uint64_t> bytes;
  std::atomic<uint32_t> requests_made;
  Directory directory;
  std::array<CopyRequest, 4> requests;
};

}  // namespace tutti
