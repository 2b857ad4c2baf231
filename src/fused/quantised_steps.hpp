// What the quantised collectives share: cutting buffers into chunks, and passing those through
// phases of computing with an ordinary collective after each.
#pragma once

#include <forward_list>
#include <functional>
#include <string>

#include "fused/scratch.hpp"
#include "fused/sequence.hpp"
#include "kernels/float_environment.hpp"

namespace tutti::quantised {

/// Values that are worked on at a time, as float32. They stay in the first cache.
inline constexpr size_t kTile = 4096;

/// Cuts a call's elements into chunks, and each chunk into a piece for every rank.
class Cut {
 public:
  struct Piece {
    size_t start;
    size_t length;
  };

  /// The pieces of a chunk follow each other in a buffer of `count`, and start at multiples of
  /// `unit`.
  static Cut of_whole(const Hosts& hosts, size_t count, size_t unit, size_t pieces);
  /// Piece r lies in the r-th run of `count`, at a multiple of `unit` from its start.
  static Cut of_runs(const Hosts& hosts, size_t count, size_t unit, size_t pieces);

  size_t chunks() const { return chunks_; }
  /// The length of the chunk's first piece. No other is longer, nor any of a later chunk.
  size_t width(size_t chunk) const;
  Piece piece(size_t chunk, size_t index) const;

 private:
  Cut(const Hosts& hosts, size_t count, size_t unit, size_t pieces, size_t pieces_in_count);

  size_t count_;
  size_t unit_;
  size_t pieces_in_count_;
  size_t width_;
  size_t chunks_;
};

/// A buffer for each chunk that can be under way at once.
struct Ring {
  std::byte* base = nullptr;
  size_t bytes = 0;
  size_t slots = 1;

  std::byte* operator[](size_t chunk) const { return base + chunk % slots * bytes; }
};

/// One call's time in its turn. While it lives, this thread rounds to nearest and has subnormals.
class QuantisedSteps {
 public:
  /// Works on what the last phase's collective has brought, and returns its own.
  using Phase = std::function<tutti_call(size_t chunk)>;
  using LastPhase = std::function<void(size_t chunk)>;

  /// `shape` are what the ranks must pass alike.
  QuantisedSteps(Communicator& communicator, const SequenceSlot& sequence_slot, const Digest& shape,
                 fused::Scratch& scratch);
  QuantisedSteps(const QuantisedSteps&) = delete;

  Communicator& communicator() const { return communicator_; }

  /// Compares the shapes, at the cost of a round trip. The collectives would too, but could not say
  /// how the ranks differ. `call` describes this rank's to the others.
  void agree(const std::string& call);
  /// Runs one collective to its end.
  void exchange(const tutti_call& call) { sequence_.run(call); }

  /// Memory that lasts for this call, aligned for floats.
  std::byte* memory(size_t bytes);
  /// Written by a phase or its collective, and last read `phases_later`.
  Ring ring(size_t bytes, size_t phases_later = 1);

  /// Between hosts each phase runs a chunk behind the one before, so that the link stays busy.
  void run(size_t chunks, const std::vector<Phase>& phases, const LastPhase& last);

 private:
  Communicator& communicator_;
  SequenceSlot sequence_slot_;
  Digest shape_;
  fused::Sequence sequence_;
  DefaultFloatModes modes_;
  fused::Scratch& scratch_;
  // The last goes back first, so that the next call gets the same blocks in the same order.
  std::forward_list<fused::Scratch::Lease> leases_;
};

/// A collective on bytes, with `bytes` for each rank.
inline tutti_call on_bytes(tutti_call_kind kind, const void* in, void* out, size_t bytes) {
  return {.kind = kind, .dtype = TUTTI_UINT8, .in = in, .out = out, .count = bytes};
}

/// Calls body(offset, length) for each `tile` of `count`.
void for_tiles(size_t count, size_t tile, auto body) {
  for (size_t at = 0; at < count; at += tile) body(at, std::min(tile, count - at));
}

}  // namespace tutti::quantised
