// The memory that each rank shows to its peers, per communicator. It starts as zeros.
//
// Headers, extended headers and staging come in two halves, and call k uses half k % 2. That is all
// the protection they need between calls: a rank starts call k + 2 only after it has seen every
// header of call k + 1, and each peer posted that after its last access of call k.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <tutti/program.hpp>

#include "base/digest.hpp"
#include "base/types.hpp"
#include "transport/recorder_state.hpp"
#include "transport/shm/process_reader.hpp"

namespace tutti {

inline constexpr size_t kHalves = 2;
using program::kCounters;
using program::kPacketBytes;
inline constexpr size_t kHeaderFieldBytes = 32;

/// What a rank says of a collective. A small call crosses between cores as this one cache line.
struct alignas(4096) Header {
  /// This bit of `count` says that the rank's ExtendedHeader hold digests, which must be compared
  /// too.
  static constexpr uint64_t kHasDigests = uint64_t{1} << 63;
  /// Ranks that made the same call may differ in this bit of `signature`.
  static constexpr uint64_t kOffersZeroCopy = uint64_t{1} << 61;

  std::atomic<uint32_t> sequence;  ///< the call's low bits; stored last, it publishes the rest
  std::array<std::atomic<uint32_t>, kCounters> counters;  ///< the signals sent in this call
  uint64_t signature;
  uint64_t count;
  std::array<std::byte, kPacketBytes> packet;
};
static_assert(offsetof(Header, packet) == kHeaderFieldBytes);

/// Where the buffers of a rank that offers zero-copy lie.
struct Locations {
  /// With this bit, `input` is an address in ordinary memory, which peers must read through the
  /// system. Without it, that is an offset in the rank's arena.
  static constexpr uint64_t kOrdinary = uint64_t{1} << 63;

  uint64_t input;
  uint64_t input_bytes;
  uint64_t output;
  uint64_t output_bytes;

  bool operator==(const Locations&) const = default;
};

/// The rest of a header, for the calls that need it.
struct alignas(2 * kCacheLine) ExtendedHeader {
  struct Pair {  // in bytes
    uint64_t sends;
    uint64_t receives;
    uint64_t send_offset;
  };

  CallDigests digests;
  double scale;
  uint64_t longest_block;
  uint64_t balance;  ///< the ranks' balances add up to 0 if every pair's counts agree
  std::atomic<uint64_t> refused_read;  ///< the last call in which it could not read a peer's input
  Locations locations;                 ///< of an uneven call, whose packet holds data
  std::array<Pair, kMaxRanks> with;
};

/// The words that one peer signals.
struct alignas(kCacheLine) Mailbox {
  /// The bytes that it has taken from our ring there, with its Pressure in the low bits.
  std::atomic<uint64_t> acknowledged;
  /// Its signals in a program that spans hosts unplaced, under the low half of the call's number.
  std::array<std::atomic<uint64_t>, kCounters> counters;
};

/// The addresses of a peer that a rank's programs may be writing through a pointer just now.
struct WrittenRange {
  std::atomic<uint64_t> start;
  std::atomic<uint64_t> end;  ///< 0 if there are none

  void include(uint64_t address, uint64_t bytes) {
    const uint64_t old_end = end.load(std::memory_order_relaxed);
    const uint64_t old_start = old_end != 0 ? start.load(std::memory_order_relaxed) : address;
    start.store(std::min(old_start, address), std::memory_order_relaxed);
    end.store(std::max(old_end, address + bytes));
  }
  /// Release, paired with the load in Host::revoke(): the writes are over.
  void clear() { end.store(0, std::memory_order_release); }
};

/// Shows one of a rank's KeyedRegions to its host. The other fields stand while `key` does.
struct RegionSlot {
  static constexpr size_t kCount = 256;
  // Values of `key` that are no keys.
  static constexpr uint64_t kVacant = 0;
  static constexpr uint64_t kTaken = 1;

  static size_t index_of(uint64_t key) { return key % kCount; }

  std::atomic<uint64_t> key;
  std::atomic<uint64_t> memory;  ///< the owner's addresses
  std::atomic<uint64_t> bytes;
  std::atomic<uint64_t> signals;
  std::atomic<bool> is_in_arena;
};

struct FailureNote {
  tutti_status status;
  int culprit;
  std::array<char, 2040> text;
};

/// The fixed start of a window. The staging halves, the message cells and the rings follow.
struct Window {
  std::array<Header, kHalves> headers;
  std::array<ExtendedHeader, kHalves> extended_header;
  RecorderState recorder_state;
  std::array<Mailbox, kMaxRanks> mailboxes;
  /// A bit for each rank that has ever written to its ring here. The other rings are not polled.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, kMaxRanks / 64> senders;
  /// The buffers of its unfinished sends are its caller's again, and must not be believed.
  alignas(kCacheLine) std::atomic<bool> sends_withdrawn;
  AtomicWords<ProcessProof> proof;
  /// The host's first rank tells the others here when to offer a single copy. See SingleCopyPolicy.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, 16> routes;
  alignas(kCacheLine) FailureNote failure;
  /// A bit for each rank of this host, by its place there, that may reach this one's memory no
  /// more.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, kMaxHostRanks / 64> revoked;
  alignas(kCacheLine) std::array<WrittenRange, kMaxHostRanks> writes;  ///< by the owner's place
  /// It is 0 unless a rank is accumulating into this one's memory.
  alignas(kCacheLine) std::atomic<uint64_t> accumulator;
  alignas(kCacheLine) std::array<std::byte, program::kBoardBytes> board;
  /// By rank. On one host nobody touches these pages.
  std::array<Published<GossipEntry>, kMaxRanks> gossip;
  alignas(kCacheLine) std::array<RegionSlot, RegionSlot::kCount> regions;
  /// How many of this rank's threads are inside a keyed region, by its owner's place and its slot.
  std::array<std::array<std::atomic<uint16_t>, RegionSlot::kCount>, kMaxHostRanks> visitors;
};

constexpr size_t mailbox_offset(int rank) {
  return offsetof(Window, mailboxes) + rank * sizeof(Mailbox);
}

class WindowLayout {
 public:
  static constexpr size_t kLeastStaging = kMiB;
  static constexpr size_t kOneHostStaging = 3 * kMiB;

  /// A network wants long transfers, and each chunk is cut into one for every rank.
  static constexpr size_t usual_staging(int ranks, int hosts) {
    return hosts == 1 ? kOneHostStaging : 16 * kMiB * std::clamp(ranks / 16, 1, 8);
  }

  static constexpr size_t kCellBytes = 32 * kKiB;

  /// `staging` covers both halves, the cells and the rings.
  constexpr WindowLayout(int ranks, size_t staging)
      : ranks_(ranks),
        ring_bytes_(std::min(256 * kKiB, std::bit_floor(staging / 6 / ranks))),
        cells_(std::min<size_t>(8, staging / 12 / kCellBytes)),
        half_bytes_(round_down(staging * 3 / 8, kAlignment)) {}

  constexpr size_t ring_bytes() const { return ring_bytes_; }
  constexpr size_t cells() const { return cells_; }
  constexpr size_t half_bytes() const { return half_bytes_; }

  constexpr size_t half_offset(size_t half) const {
    return round_up(sizeof(Window), kAlignment) + half * half_bytes_;
  }
  constexpr size_t cell_offset(size_t cell) const {
    return half_offset(kHalves) + cell * kCellBytes;
  }
  constexpr size_t ring_offset(int sender) const {
    return cell_offset(cells_) + sender * ring_bytes_;
  }
  constexpr size_t bytes() const { return round_up(ring_offset(ranks_), kAlignment); }

  /// Windows share no page, of any size in use, so that each lies on its owner's NUMA node.
  static constexpr size_t kAlignment = 64 * kKiB;

 private:
  int ranks_;
  size_t ring_bytes_;
  size_t cells_;
  size_t half_bytes_;
};
static_assert(WindowLayout(1, WindowLayout::kLeastStaging).half_bytes() ==
              program::kLeastStageBytes);

}  // namespace tutti
