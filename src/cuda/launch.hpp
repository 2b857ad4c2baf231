// The kernels' arguments. They hold nothing that changes from one replay of a graph to the next.
#pragma once

#include "cuda/layout.hpp"

namespace tutti::cuda {

enum class Kernel : uint8_t { program, messages, quantise, convert };

/// One rank's view of the ranks that reach each other's windows.
struct Team {
  Window* windows[kMostRanks];
  Note* note;
  Areas areas;
  int rank;
  int size;
  unsigned most_blocks;  ///< so many of each rank's blocks can be resident together
};

/// One rank's part of a program, as each block copies it to its shared memory: the instructions,
/// the operands and the registers. Room for each lane's program counter follows.
struct Image {
  const Piece* data;
  uint32_t operands_at;
  uint32_t registers_at;
  uint32_t bytes;
  uint32_t lanes;

  /// What a block keeps in front of it.
  static constexpr size_t kStateBytes = 3 * kKiB;
  constexpr size_t shared_bytes() const {
    return kStateBytes + bytes + round_up(lanes * sizeof(uint32_t), kPieceBytes);
  }
};

/// How a call's bytes are dealt to the blocks of a built-in program.
constexpr uint64_t slice_bytes(uint64_t bytes, unsigned blocks, uint64_t step) {
  return round_up((bytes + blocks - 1) / blocks, step);
}
inline constexpr uint64_t kSliceStep = 256;

struct ProgramLaunch {
  Team team;
  Image image;
  CallSignature call_signature;
  Buffers buffers;
  uint64_t bytes;        ///< of a rank's block; of this rank's longest, if they are uneven
  uint64_t slice_bytes;  ///< unless they are
  uint64_t stage_bytes;  ///< of each thread block
  uint64_t slot_bytes;
  uint64_t scratch_bytes;
  uint64_t flag_words;
  double scale;
  uint32_t root;
  uint8_t dtype;
  uint8_t op;

  /// Otherwise each block runs the program by itself, on its own slice of every rank's block. A
  /// user's program may not be divisible like that: the first block runs it, and the others help.
  bool shares_jobs;
  /// The cells of its one chunk are the inboxes' packets. They are stamped word by word, so signals
  /// are not needed.
  bool flagged;
  bool direct;  ///< it reaches the peers' buffers
  bool uneven;
  bool input_per_rank;  ///< the buffer holds a block for each rank, `bytes` apart
  bool output_per_rank;

  /// With `rounds` above 0 the program is cut at its waits: each kernel goes as far as it can.
  uint32_t round;
  uint32_t rounds;
  uint64_t tables[4][kMostRanks];  ///< by program::Table

  constexpr bool has_extended_header() const { return direct || uneven; }
};

struct Message {
  std::byte* data;
  Label label;
  // For the flight recorder.
  uint64_t signature;
  uint64_t count;
};

struct MessageLaunch {
  /// The sends to one rank are a flow, and so are the receives from it.
  static constexpr unsigned kFlows = 2 * kMostRanks;
  static constexpr unsigned flow_of(int peer, bool receives) {
    return peer + (receives ? kMostRanks : 0);
  }
  static constexpr unsigned kMostListed = 64;
  static constexpr size_t kSharedBytes = 2 * kKiB;

  Team team;
  unsigned tracks;              ///< the same on all ranks; the grid may be smaller
  uint32_t starts[kFlows + 1];  ///< of each flow among the messages, which are sorted by flow
  /// In pinned memory, if there are too many for `listed`.
  const Message* table;
  Message listed[kMostListed];
};

/// Between float32 and a narrower float. The ranges are disjoint.
struct ConvertLaunch {
  const std::byte* input;
  std::byte* output;
  uint64_t count;
  uint8_t narrow_dtype;
  bool widens;
};

/// One of the three local steps of a quantised all-reduce. Rank r owns piece r of each chunk, and a
/// buffer of codes has a place for each rank's blocks.
struct QuantiseLaunch {
  enum Step : uint8_t {
    encode,  ///< from `input` to the owners' places in `outgoing`
    sum,     ///< `input` and the senders' places in `incoming`, to this rank's in `outgoing`
    decode,  ///< from `outgoing` to `output`
  };

  const std::byte* input;
  std::byte* output;
  std::byte* outgoing;
  const std::byte* incoming;
  uint64_t count;
  uint64_t width;  ///< of a piece of a whole chunk
  uint32_t block;
  uint32_t rank;
  uint32_t size;
  uint8_t dtype;
  uint8_t format;
  bool averages;
  Step step;

  constexpr uint64_t whole_chunks() const { return count / (width * size); }
  /// Of the pieces of the chunk that is left over.
  constexpr uint64_t last_width() const {
    return round_up((count % (width * size) + size - 1) / size, block);
  }
  constexpr uint64_t blocks_per_rank() const {
    return (whole_chunks() * width + last_width()) / block;
  }
  constexpr uint64_t block_bytes() const { return sizeof(float) + block; }
  constexpr uint64_t place_bytes() const {
    return round_up(blocks_per_rank() * block_bytes(), kPieceBytes);
  }
};

static_assert(sizeof(ProgramLaunch) <= 4 * kKiB && sizeof(MessageLaunch) <= 4 * kKiB,
              "a kernel's arguments are limited");

}  // namespace tutti::cuda
