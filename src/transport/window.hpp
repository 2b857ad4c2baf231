// The memory that each rank shows to its peers, per communicator. It starts as zeros.
//
// Headers, terms and staging come in two halves, and call k uses half k % 2. That is all the
// protection they need between calls: a rank starts call k + 2 only after it has seen every header
// of call k + 1, and each peer posted that after its last access of call k.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <tutti/program.hpp>

#include "base/digest.hpp"
#include "base/types.hpp"
#include "transport/journal.hpp"

namespace tutti {

inline constexpr size_t kHalves = 2;
using program::kCounters;
using program::kPacketBytes;
inline constexpr size_t kHeaderFieldBytes = 32;

/// What a rank says of a collective. A small call crosses between cores as this one cache line.
struct alignas(4096) Header {
  /// This bit of `count` says that the rank's Terms hold digests, which must be compared too.
  static constexpr uint64_t kHasDigests = uint64_t{1} << 63;

  std::atomic<uint32_t> sequence;  ///< the call's low bits; stored last, it publishes the rest
  std::array<std::atomic<uint32_t>, kCounters> counters;  ///< the signals sent in this call
  uint64_t signature;
  uint64_t count;
  std::array<std::byte, kPacketBytes> packet;
};
static_assert(offsetof(Header, packet) == kHeaderFieldBytes);

/// The rest of a header, for the calls that need it.
struct alignas(2 * kCacheLine) Terms {
  struct Pair {  // in bytes
    uint64_t sends;
    uint64_t receives;
    uint64_t send_offset;
  };

  CallDigests digests;
  double scale;
  uint64_t longest_block;
  std::array<Pair, kMaxRanks> with;
};

/// The words that one peer signals.
struct alignas(kCacheLine) Mailbox {
  std::atomic<uint64_t> written;   ///< bytes that it has put into its ring here
  std::atomic<uint64_t> consumed;  ///< bytes that it has taken from our ring there
  /// Its signals in a program that spans hosts unplaced, under the low half of the call's number.
  std::array<std::atomic<uint64_t>, kCounters> counters;
};

struct FailureNote {
  tutti_status status;
  int culprit;
  std::array<char, 2040> text;
};

/// The fixed start of a window. The message rings and the staging halves follow.
struct Window {
  std::array<Header, kHalves> headers;
  std::array<Terms, kHalves> terms;
  Journal journal;
  std::array<Mailbox, kMaxRanks> mailboxes;
  FailureNote failure;
  /// 1 + the rank that is accumulating into this one's memory, or 0.
  alignas(kCacheLine) std::atomic<uint64_t> accumulator;
  alignas(kCacheLine) std::array<std::byte, program::kBoardBytes> board;
  /// By rank. On one host nobody touches these pages.
  std::array<Published<Rumour>, kMaxRanks> rumours;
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

  /// `staging` covers the rings and both halves.
  constexpr WindowLayout(int ranks, size_t staging)
      : ranks_(ranks),
        ring_bytes_(std::min(256 * kKiB, std::bit_floor(staging / 4 / ranks))),
        half_bytes_(round_down(staging * 3 / 8, kAlignment)) {}

  constexpr size_t ring_bytes() const { return ring_bytes_; }
  constexpr size_t half_bytes() const { return half_bytes_; }

  constexpr size_t half_offset(size_t half) const {
    return round_up(sizeof(Window), kAlignment) + half * half_bytes_;
  }
  constexpr size_t ring_offset(int sender) const {
    return half_offset(kHalves) + sender * ring_bytes_;
  }
  constexpr size_t bytes() const { return round_up(ring_offset(ranks_), kAlignment); }

  /// Windows share no page, of any size in use, so that each lies on its owner's NUMA node.
  static constexpr size_t kAlignment = 64 * kKiB;

 private:
  int ranks_;
  size_t ring_bytes_;
  size_t half_bytes_;
};
static_assert(WindowLayout(1, WindowLayout::kLeastStaging).half_bytes() ==
              program::kLeastStageBytes);

}  // namespace tutti
