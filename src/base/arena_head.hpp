// What a process publishes at the start of its arena's file, for its peers.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "base/directory.hpp"
#include "base/types.hpp"

namespace tutti {

/// The parts of an arena's file. Each is mapped as a whole, by its owner and by peers, and no
/// buffer lies in two. The table has one writer at a time; readers take no lock.
class Extents {
 public:
  static constexpr size_t kMost = 512;

  struct Extent {
    std::atomic<uint64_t> address;  ///< the owner's; 0 while it does not have the extent mapped
    uint64_t offset;
    uint64_t bytes;
  };

  // Acquire, paired with append(): the extents that are counted have their offsets and sizes.
  size_t size() const { return count_.load(std::memory_order_acquire); }
  const Extent& operator[](size_t index) const { return extents_[index]; }

  /// Where the owner's addresses lie in the file, if they do. Extents grow geometrically, so there
  /// are few to look at.
  std::optional<size_t> offset_of(uint64_t address, size_t bytes) const {
    for (size_t index = size(); index-- > 0;) {
      const Extent& extent = extents_[index];
      const uint64_t start = extent.address.load(std::memory_order_relaxed);
      const uint64_t within = address - start;
      if (within < extent.bytes && start != 0 && bytes <= extent.bytes - within) {
        return extent.offset + within;
      }
    }
    return std::nullopt;
  }

  /// The extent that holds a buffer's offset.
  size_t index_of(size_t offset) const {
    const auto starts_by = [&](const Extent& extent) { return extent.offset <= offset; };
    const Extent* first = extents_.data();
    return std::partition_point(first + 1, first + size(), starts_by) - first - 1;
  }

  void append(size_t offset, size_t bytes) {
    const size_t index = size();
    extents_[index].offset = offset;
    extents_[index].bytes = bytes;
    count_.store(index + 1, std::memory_order_release);
  }
  void set_address(size_t index, uint64_t address) { extents_[index].address = address; }

 private:
  std::atomic<size_t> count_;
  std::array<Extent, kMost> extents_;  // by offset
};

/// A peer's request that the owner copy to or from memory that the peer cannot map.
struct CopyRequest {
  enum State : uint32_t { idle, claimed, asked, done, refused, abandoned };
  struct Piece {
    uint64_t region;
    uint64_t offset;
    uint32_t bytes;
    uint8_t verb;
  };
  static constexpr uint32_t kMostPieces = 64;

  std::atomic<uint32_t> state;
  int32_t asker;                          ///< its rank
  uint64_t grant;                         ///< the key of the owner's MemoryGrant
  uint32_t count;                         ///< of pieces; in a refusal, of those that were copied
  std::array<Piece, kMostPieces> pieces;  ///< copied in order; `data` has their bytes in a row
  alignas(kCacheLine) std::array<std::byte, 256 * kKiB> data;
};

struct ArenaHead {
  Extents extents;
  std::atomic<uint32_t> requests_made;
  Directory directory;
  std::array<CopyRequest, 4> requests;
};

}  // namespace tutti
