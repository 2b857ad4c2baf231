// The memory through which kernels talk to their peers and to their host. It starts as zeros.
//
// As on a CPU, headers and staging come in two halves, and call k uses half k % 2. A rank's kernels
// run one after another, so any header of call k + 1 shows that all of its blocks have left call k.
// A rank that has finished call k + 1 may therefore write into its peers' half for call k + 2 at
// once. Everything that a kernel waits for is written into its own window, so it polls no peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tutti/program.hpp>

#include "base/types.hpp"

namespace tutti::cuda {

inline constexpr int kMostRanks = 16;
inline constexpr unsigned kMostBlocks = 64;
inline constexpr unsigned kMostTracks = 8;     ///< the blocks that move one rank's messages
inline constexpr unsigned kMostOperands = 64;  ///< of a reduction, inputs and outputs together
/// A block's state and its program. Two blocks fit on a multiprocessor of any supported card.
inline constexpr size_t kMostSharedBytes = 40 * kKiB;
using program::kCounters;

/// What a thread reads or writes at once.
struct alignas(16) Piece {
  uint64_t low;
  uint64_t high;
};
inline constexpr size_t kPieceBytes = sizeof(Piece);

/// A step of a program for all the threads of a block.
struct alignas(16) Job {
  enum Kind : uint8_t { none, look, copy, reduce, widen, wipe, stop };
  static constexpr int8_t kPlain = -1;
  static constexpr unsigned kMostCopies = kMostRanks;

  Kind kind;
  uint8_t dtype;
  uint8_t op;  ///< for widen, the narrow type
  uint8_t outputs;
  uint8_t inputs;
  bool aligned;      ///< no operand is flagged, and each starts a piece
  bool flagged;      ///< some operand is
  bool shares_jobs;  ///< the whole grid shares it
  uint64_t amount;
  int8_t flagged_by[kMostOperands];  ///< the rank whose packet it is, or kPlain
  std::byte* at[kMostOperands];      ///< outputs first

  /// A copy is several that do not depend on each other. `at` has an output and an input for each,
  /// and `amount` is the longest.
  uint64_t copies;
  uint64_t lengths[kMostCopies];
};

/// What ranks must agree on.
struct CallSignature {
  uint64_t signature;
  uint64_t count;   ///< an uneven call has none, and gives the digest of its matrix here
  uint64_t digest;  ///< of a user's program, or of a quantised call's shape
};

struct Buffers {
  std::byte* input;
  uint64_t input_bytes;
  std::byte* output;
  uint64_t output_bytes;
};

/// The rest of a header, for the calls that need it.
struct ExtendedHeader {
  struct Pair {  // in bytes
    uint64_t sends;
    uint64_t receives;
    uint64_t send_offset;
  };

  Buffers buffers;
  uint64_t longest_block;
  Pair with_reader;
};

/// What one block tells one rank of a call. A stamped word holds 32 bits of data under the call's
/// stamp, so it needs no fence to announce it, and no reset.
struct alignas(128) Inbox {
  /// For the CallSignature, and then the scale of a scaled sum.
  static constexpr unsigned kHeaderWords = (sizeof(CallSignature) + sizeof(double)) / 4;
  static constexpr size_t kPacketBytes = 2 * kKiB;

  uint64_t header[kHeaderWords];  ///< stamped
  uint64_t counters[kCounters];   ///< stamped
  uint64_t left;                  ///< stamped once the block is done with its peers' buffers
  ExtendedHeader extended_header;
  alignas(128) Piece packet[2 * kPacketBytes / kPieceBytes];  ///< stamped
};

/// How the first block hands the long steps of a user's program to the others.
struct alignas(128) GridJob {
  Job job;
  uint64_t posted;
  uint64_t done[kMostBlocks];
};

/// What a sender says of a message, with each frame of it.
struct Label {
  uint64_t bytes;
  int32_t tag;
  int32_t dtype;
};

/// One block's traffic with one peer, counted in frames. Two frames can be under way.
struct alignas(128) MessageChannel {
  static constexpr unsigned kFrames = 2;

  uint64_t sent;
  uint64_t received;
  // The peer writes the rest.
  uint64_t arrived;
  uint64_t consumed;
  Label labels[kFrames];
};

/// The fixed start of a rank's device memory. The areas follow.
struct Window {
  static constexpr uint64_t kTicketsPerCall = 256;

  /// The sequence number lives here, so that a graph's replay gets a new one. See take_sequence().
  alignas(128) uint64_t tickets;
  alignas(128) uint64_t failed;       ///< any rank sets it, once the cause can be found on the host
  uint64_t reporting;                 ///< taken by the block that writes this rank's report
  alignas(128) uint64_t accumulator;  ///< 1 + the rank that is accumulating into this one, or 0
  MessageChannel tracks[kMostRanks][kMostTracks];
  GridJob grid_job;
  alignas(128) std::byte packets[2][4 * kKiB];  ///< of users' programs, which are not stamped
  alignas(128) std::byte board[program::kBoardBytes];
};

/// Where the rest of a window lies, as offsets from its start.
struct Areas {
  static constexpr size_t kUsualHalfBytes = 16 * kMiB;

  uint64_t half_bytes;  ///< a power of two, of at least 512 KiB
  uint64_t ranks;

  /// A block's inboxes, by sender.
  constexpr size_t inboxes(size_t half, size_t block) const {
    return sizeof(Window) + (half * kMostBlocks + block) * ranks * sizeof(Inbox);
  }
  constexpr size_t half(size_t index) const {
    return round_up(inboxes(2, 0), 4 * kKiB) + index * half_bytes;
  }
  constexpr size_t scratch() const { return half(2); }
  constexpr size_t scratch_bytes() const { return half_bytes < 2 * kMiB ? kMiB : half_bytes / 2; }
  constexpr size_t frame_bytes() const { return half_bytes / 256; }
  constexpr size_t frame(size_t sender, size_t channel, uint64_t number) const {
    const size_t index = (sender * kMostTracks + channel) * MessageChannel::kFrames +
                         number % MessageChannel::kFrames;
    return scratch() + scratch_bytes() + index * frame_bytes();
  }
  /// A block's shared memory, between the kernels of a program that is cut at its waits.
  constexpr size_t saved(size_t block) const {
    return frame(ranks, 0, 0) + block * kMostSharedBytes;
  }
  constexpr size_t end() const { return saved(kMostBlocks); }
};

/// Why a kernel gave up, with the meaning of the report's details.
enum class ErrorCode : uint8_t {
  none,
  ended,             ///< the communicator had failed already; never reported
  timeout,           ///< `ranks` were awaited
  lost,              ///< `ranks` were awaited, and have gone
  mismatch,          ///< `ranks` have posted the report's signatures
  pair_mismatch,     ///< sender, bytes sent, receiver, bytes expected
  message_mismatch,  ///< the sender's bytes, tag and type, and then the receiver's
  out_of_bounds,     ///< instruction, bytes, offset, rank, space
  bad_operand,       ///< instruction
  fault,             ///< instruction
  unfinished,        ///< a program that is cut at its waits needed more rounds than it was given
};

struct Report {
  static constexpr unsigned kDetails = 6;

  uint64_t error_code;  ///< stored last, it publishes the rest
  uint64_t sequence;    ///< 0 for a message
  uint64_t ranks;       ///< a bit each
  uint64_t details[kDetails];
  CallSignature call_signatures[kMostRanks];
};

/// A call that a kernel has been waiting in for a while, for the flight recorder.
struct ShownWait {
  uint64_t signature;
  uint64_t count;
  uint64_t tag;
  uint64_t since_ns;  ///< by Note::running_ns
  uint64_t awaited;   ///< a bit for each rank; 0 once the wait is over
};

/// One rank's page of pinned host memory, which all ranks map. Kernels read it only on slow paths.
/// Nobody updates a word here atomically, since few links between host and device can.
struct alignas(4096) Note {
  // The host writes these.
  uint64_t stop;
  uint64_t gone;  ///< a bit for each rank that has died or left
  uint64_t timeout_ns;
  /// Timeouts go by this, since the device's own clock runs on while its process is suspended.
  uint64_t running_ns;
  uint64_t detached;  ///< this rank no longer maps its peers' windows
  /// Why this rank last refused a call. Watchers may read it while the next refusal writes it.
  char refusal[kKiB];

  // Between the rounds of a program that is cut at its waits, the stream waits for each peer to
  // write 1 to its gate. Rounds use the two rows in turn, and the next kernel clears a row.
  uint32_t gates[2][kMostRanks];
  uint32_t waits_at;  ///< 1 + the row at which the stream stands, or 0
  uint64_t round;     ///< the call's number, above that of the last round begun
  Report report;
  ShownWait collective_wait;
  ShownWait message_wait;

  static constexpr int kRoundBits = 16;
};

}  // namespace tutti::cuda
