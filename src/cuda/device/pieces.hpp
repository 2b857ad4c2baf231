// Reading and writing a job's operands, a piece at a time.
#pragma once

#include "cuda/device/waiting.hpp"
#include "program/interpreter.hpp"

namespace tutti::cuda {

TUTTI_DEVICE bool is_multiple(const void* address, uintptr_t of) {
  return reinterpret_cast<uintptr_t>(address) % of == 0;
}

/// Up to a piece's bytes, at any address, in the widest accesses that it allows.
TUTTI_DEVICE Piece load_any(const std::byte* from, unsigned bytes) {
  if (bytes == kPieceBytes && is_multiple(from, kPieceBytes)) return load_piece(from);
  Piece piece{};
  if (bytes % 4 == 0 && is_multiple(from, 4)) {
    TUTTI_UNROLL
    for (unsigned at = 0; at < kPieceBytes; at += 4) {
      const uint64_t word = at < bytes ? load_scalar<uint32_t>(from + at) : 0;
      (at < 8 ? piece.low : piece.high) |= word << at % 8 * 8;
    }
    return piece;
  }
  TUTTI_ROLLED
  for (unsigned at = bytes; at-- > 0;) {
    piece = {piece.low << 8 | load_scalar<uint8_t>(from + at), piece.high << 8 | piece.low >> 56};
  }
  return piece;
}

TUTTI_DEVICE void store_any(std::byte* to, Piece piece, unsigned bytes) {
  if (bytes == kPieceBytes && is_multiple(to, kPieceBytes)) return store_piece(to, piece);
  if (bytes % 4 == 0 && is_multiple(to, 4)) {
    TUTTI_UNROLL
    for (unsigned at = 0; at < kPieceBytes; at += 4) {
      if (at < bytes)
        store_scalar<uint32_t>(to + at, (at < 8 ? piece.low : piece.high) >> at % 8 * 8);
    }
    return;
  }
  const unsigned step = bytes % 2 == 0 && is_multiple(to, 2) ? 2 : 1;
  TUTTI_ROLLED
  for (unsigned at = 0; at < bytes; at += step) {
    step == 2 ? store_scalar<uint16_t>(to + at, piece.low)
              : store_scalar<uint8_t>(to + at, piece.low);
    piece = {piece.low >> 8 * step | piece.high << (64 - 8 * step), piece.high >> 8 * step};
  }
}

/// The memory's bandwidth needs about 32 KiB under way on each multiprocessor. That is so many
/// pieces for each thread.
inline constexpr unsigned kLoadsInFlight = 8;

/// One thread's part of a range: the pieces `first`, `first + stride`, and so on.
struct Share {
  unsigned first;
  unsigned stride;

  /// Calls body(offset, bytes) for each of its pieces, from the `skipped`-th byte on.
  template <class Body>
  TUTTI_DEVICE void for_pieces(uint64_t skipped, uint64_t end, Body body) const {
    TUTTI_ROLLED
    for (uint64_t at = skipped + first * kPieceBytes; at < end; at += stride * kPieceBytes) {
      body(at, static_cast<unsigned>(end - at < kPieceBytes ? end - at : kPieceBytes));
    }
  }
};

/// Reads a thread's pieces of some inputs at any addresses, and starts kDepth of them
/// before it uses the first. They must be asked for input by input, and then piece by piece.
template <unsigned kDepth = kLoadsInFlight>
class ReadAhead {
 public:
  TUTTI_DEVICE ReadAhead(std::byte* const* inputs, unsigned count, uint64_t bytes, Share share)
      : inputs_(inputs), count_(count), end_(bytes), step_(share.stride * kPieceBytes) {}

  TUTTI_DEVICE Piece read(unsigned input, uint64_t at, unsigned bytes) {
    if (bytes != kPieceBytes) return load_any(inputs_[input] + at, bytes);
    if (taken_++ % kDepth == 0) start_loads(input, at);
    const unsigned shift = 8 * skew_of(inputs_[input]);
    const auto word = [&](unsigned i) -> uint64_t {
      return static_cast<uint32_t>((uint64_t{ahead_[0][i + 1]} << 32 | ahead_[0][i]) >> shift);
    };
    const Piece piece{word(0) | word(1) << 32, word(2) | word(3) << 32};
    // Registers cannot be indexed, so the queue moves up.
    TUTTI_UNROLL
    for (unsigned i = 0; i < (kDepth - 1) * kWords; ++i) {
      ahead_[i / kWords][i % kWords] = ahead_[i / kWords + 1][i % kWords];
    }
    return piece;
  }

 private:
  /// So many aligned words cover a piece, wherever it lies.
  static constexpr unsigned kWords = kPieceBytes / 4 + 1;

  static TUTTI_DEVICE unsigned skew_of(const std::byte* address) {
    return reinterpret_cast<uintptr_t>(address) % 4;
  }

  TUTTI_DEVICE void start_loads(unsigned input, uint64_t at) {
    TUTTI_UNROLL
    for (auto& words : ahead_) {
      if (at + kPieceBytes > end_) break;
      const unsigned skew = skew_of(inputs_[input]);
      const std::byte* from = inputs_[input] + at - skew;
      words[0] = load_bytes_of_word(from, skew, 4);
      TUTTI_UNROLL
      for (unsigned i = 1; i < kWords - 1; ++i) words[i] = load_scalar<uint32_t>(from + 4 * i);
      if (skew != 0) words[kWords - 1] = load_bytes_of_word(from + kPieceBytes, 0, skew);
      if (++input == count_) input = 0;
      if (input == 0) at += step_;
    }
  }

  std::byte* const* inputs_;
  unsigned count_;
  uint64_t end_;
  unsigned step_;
  unsigned taken_ = 0;
  uint32_t ahead_[kDepth][kWords] = {};
};

/// A piece as four stamped words.
struct Flagged {
  Piece first;
  Piece second;

  static TUTTI_DEVICE Piece stamp_word(uint64_t word, uint32_t stamp) {
    return {program::stamped(stamp, word), program::stamped(stamp, word >> 32)};
  }
  static TUTTI_DEVICE uint64_t plain_word(Piece halves) {
    return halves.high << 32 | static_cast<uint32_t>(halves.low);
  }
  static TUTTI_DEVICE bool has_stamp(Piece halves, uint32_t stamp) {
    return program::is_stamped(halves.low, stamp) && program::is_stamped(halves.high, stamp);
  }

  /// `at` counts the bytes of data.
  static TUTTI_DEVICE Flagged load(const std::byte* packet, uint64_t at) {
    const auto* pieces = reinterpret_cast<const Piece*>(packet + 2 * at);
    return {load_words(pieces[0]), load_words(pieces[1])};
  }
  static TUTTI_DEVICE void store(std::byte* packet, uint64_t at, Piece piece, uint32_t stamp) {
    auto* pieces = reinterpret_cast<Piece*>(packet + 2 * at);
    store_words(pieces[0], stamp_word(piece.low, stamp));
    store_words(pieces[1], stamp_word(piece.high, stamp));
  }

  TUTTI_DEVICE bool is_whole(uint32_t stamp) const {
    return has_stamp(first, stamp) && has_stamp(second, stamp);
  }
  TUTTI_DEVICE Piece plain() const { return {plain_word(first), plain_word(second)}; }
};

/// One thread's part in a job.
struct Worker {
  Share share;
  const Team& team;
  const Job& job;
  uint32_t stamp;
  const double* scales;
  uint64_t& starved;  ///< the block's; an ErrorCode above the rank whose packet never came

  template <class Body>
  TUTTI_DEVICE void for_pieces(uint64_t skipped, Body body) const {
    share.for_pieces(skipped, job.amount, body);
  }

  /// The sender has posted its header, so it is about to write this.
  TUTTI_DEVICE Piece await_piece(unsigned operand, uint64_t at) const {
    const unsigned sender = static_cast<uint8_t>(job.flagged_by[operand]);
    Patience patience{};
    for (;;) {
      const Flagged piece = Flagged::load(job.at[operand], at);
      if (piece.is_whole(stamp) || load_relaxed(starved) != 0) return piece.plain();
      const ErrorCode error_code = patience.after_poll(team, 1U << sender);
      if (error_code != ErrorCode::none)
        store_relaxed(starved, static_cast<uint64_t>(error_code) << 8 | sender);
    }
  }

  /// Until all of this thread's pieces of the flagged inputs have come.
  TUTTI_DEVICE void await_inputs() const {
    for_pieces(0, [&](uint64_t at, unsigned) {
      TUTTI_ROLLED
      for (unsigned operand = job.outputs; operand < job.outputs + job.inputs; ++operand) {
        if (job.flagged_by[operand] != Job::kPlain) await_piece(operand, at);
      }
    });
  }

  /// After await_inputs(), if any is flagged.
  TUTTI_DEVICE Piece fetch(unsigned operand, uint64_t at, unsigned bytes) const {
    return job.flagged_by[operand] == Job::kPlain ? load_any(job.at[operand] + at, bytes)
                                                  : Flagged::load(job.at[operand], at).plain();
  }

  /// To every output.
  TUTTI_DEVICE void put(uint64_t at, Piece piece, unsigned bytes) const {
    TUTTI_ROLLED
    for (unsigned output = 0; output < job.outputs; ++output) {
      if (job.flagged_by[output] == Job::kPlain) {
        store_any(job.at[output] + at, piece, bytes);
      } else {
        Flagged::store(job.at[output], at, piece, stamp);
      }
    }
  }
};

}  // namespace tutti::cuda
