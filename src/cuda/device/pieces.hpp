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
  TUTTI_ROLLED
  for (unsigned at = 0; at < bytes; ++at) {
    store_scalar<uint8_t>(to + at, piece.low);
    piece = {piece.low >> 8 | piece.high << 56, piece.high >> 8};
  }
}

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

/// One thread's part in a job: the pieces `first`, `first + stride`, and so on.
struct Worker {
  const Team& team;
  const Job& job;
  unsigned first;
  unsigned stride;
  uint32_t stamp;
  const double* scales;
  uint64_t& starved;  ///< the block's; a ErrorCode above the rank whose packet never came

  /// Calls body(offset, bytes) for each of its pieces, from the `skipped`-th byte on.
  template <class Body>
  TUTTI_DEVICE void for_pieces(uint64_t skipped, Body body) const {
    const uint64_t end = job.amount;
    TUTTI_ROLLED
    for (uint64_t at = skipped + first * kPieceBytes; at < end; at += stride * kPieceBytes) {
      body(at, static_cast<unsigned>(end - at < kPieceBytes ? end - at : kPieceBytes));
    }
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

  TUTTI_DEVICE Piece fetch(unsigned operand, uint64_t at, unsigned bytes) const {
    return job.flagged_by[operand] == Job::kPlain ? load_any(job.at[operand] + at, bytes)
                                                  : await_piece(operand, at);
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
