// The loops that do a job. A thread reads all inputs of a piece before it writes that piece, so an
// output may be an input.
#pragma once

#include "cuda/device/formats.hpp"
#include "cuda/device/pieces.hpp"

namespace tutti::cuda {

/// Returns how many bytes it has covered: all but a last short piece, if both ends are aligned.
TUTTI_DEVICE uint64_t copy_aligned(std::byte* to, const std::byte* from, uint64_t bytes,
                                   Share share) {
  if (!is_multiple(to, kPieceBytes) || !is_multiple(from, kPieceBytes)) return 0;
  const uint64_t end = round_down(bytes, kPieceBytes);
  const uint64_t step = share.stride * kPieceBytes;
  TUTTI_ROLLED
  for (uint64_t at = share.first * kPieceBytes; at < end; at += kLoadsInFlight * step) {
    Piece pieces[kLoadsInFlight] = {};
    TUTTI_UNROLL
    for (unsigned i = 0; i < kLoadsInFlight; ++i) {
      if (at + i * step < end) pieces[i] = load_piece(from + at + i * step);
    }
    TUTTI_UNROLL
    for (unsigned i = 0; i < kLoadsInFlight; ++i) {
      if (at + i * step < end) store_piece(to + at + i * step, pieces[i]);
    }
  }
  return end;
}

/// `ends` holds the output and the input. With a stamp, the output is a flagged packet.
TUTTI_DEVICE void copy_range(std::byte* const* ends, uint64_t length, Share share,
                             uint32_t stamp = 0) {
  const uint64_t done = stamp == 0 ? copy_aligned(ends[0], ends[1], length, share) : 0;
  ReadAhead<> reader(ends + 1, 1, length, share);
  share.for_pieces(done, length, [&](uint64_t at, unsigned bytes) {
    const Piece piece = reader.read(0, at, bytes);
    stamp == 0 ? store_any(ends[0] + at, piece, bytes) : Flagged::store(ends[0], at, piece, stamp);
  });
}

/// Copies that are too short to keep all threads' loads in flight run side by side, each on some of
/// the warps.
TUTTI_DEVICE void copy(const Worker& w) {
  const Job& job = w.job;
  const auto copies = static_cast<unsigned>(job.copies);
  const unsigned warps = w.share.stride / kWarpThreads;
  const bool are_short = job.amount < w.share.stride * kLoadsInFlight * kPieceBytes;
  const unsigned groups = !are_short ? 1 : copies < warps ? copies : warps;
  const unsigned threads = warps / groups * kWarpThreads;
  const unsigned group = w.share.first / threads;
  const Share share{w.share.first % threads, threads};
  TUTTI_ROLLED
  for (unsigned k = group; k < copies && group < groups; k += groups) {
    const unsigned to = 2 * k;
    if (job.flagged_by[to + 1] == Job::kPlain) {
      copy_range(job.at + to, job.lengths[k], share,
                 job.flagged_by[to] == Job::kPlain ? 0 : w.stamp);
    } else {
      share.for_pieces(0, job.lengths[k], [&](uint64_t at, unsigned bytes) {
        store_any(job.at[to] + at, w.await_piece(to + 1, at), bytes);
      });
    }
  }
}

/// The hot loop of a large sum or average: two inputs at a time, of several pieces.
template <class Format>
TUTTI_DEVICE uint64_t sum_aligned(const Worker& w) {
  constexpr unsigned kPieces = kLoadsInFlight / 2;
  const Job& job = w.job;
  const unsigned operands = job.outputs + job.inputs;
  const uint64_t end = round_down(job.amount, kPieceBytes);
  const uint32_t step = w.share.stride * kPieceBytes;
  TUTTI_ROLLED
  for (uint64_t at = w.share.first * kPieceBytes; at < end; at += kPieces * step) {
    const auto exists = [&](unsigned i) { return at + i * step < end; };
    Values<Format> totals[kPieces];
    TUTTI_UNROLL
    for (auto& total : totals) total = Values<Format>::minus_zero();
    TUTTI_ROLLED
    for (unsigned input = job.outputs; input < operands; input += 2) {
      const bool is_pair = input + 1 < operands;
      const std::byte* one = job.at[input] + at;
      const std::byte* other = job.at[is_pair ? input + 1 : input] + at;
      Piece ones[kPieces] = {};
      Piece others[kPieces] = {};
      TUTTI_UNROLL
      for (unsigned i = 0; i < kPieces; ++i) {
        if (exists(i)) ones[i] = load_piece(one + i * step);
        if (exists(i) && is_pair) others[i] = load_piece(other + i * step);
      }
      TUTTI_UNROLL
      for (unsigned i = 0; i < kPieces; ++i) {
        totals[i].add(ones[i]);
        if (is_pair) totals[i].add(others[i]);
      }
    }
    TUTTI_UNROLL
    for (unsigned i = 0; i < kPieces; ++i) {
      if (!exists(i)) break;
      if (job.op == TUTTI_AVERAGE) totals[i].divide(job.inputs);
      const Piece result = totals[i].encode();
      TUTTI_ROLLED
      for (unsigned output = 0; output < job.outputs; ++output) {
        store_piece(job.at[output] + at + i * step, result);
      }
    }
  }
  return end;
}

/// The hot loop of a small one. It asks for several peers' packets before it looks at any, since
/// the loads' latency is much of the call's. One input, this rank's own, is not flagged.
template <class Format>
TUTTI_DEVICE void sum_packets(const Worker& w) {
  constexpr unsigned kAtOnce = kLoadsInFlight / 2;
  const Job& job = w.job;
  const unsigned operands = job.outputs + job.inputs;
  const unsigned own = job.outputs + w.team.rank;
  w.for_pieces(0, [&](uint64_t at, unsigned bytes) {
    const Piece mine = load_any(job.at[own] + at, bytes);
    auto total = Values<Format>::minus_zero();
    TUTTI_ROLLED
    for (unsigned input = job.outputs; input < operands; input += kAtOnce) {
      Flagged theirs[kAtOnce] = {};
      TUTTI_UNROLL
      for (unsigned i = 0; i < kAtOnce; ++i) {
        if (input + i < operands && input + i != own)
          theirs[i] = Flagged::load(job.at[input + i], at);
      }
      TUTTI_UNROLL
      for (unsigned i = 0; i < kAtOnce; ++i) {
        if (input + i >= operands) break;
        total.add(input + i == own              ? mine
                  : theirs[i].is_whole(w.stamp) ? theirs[i].plain()
                                                : w.await_piece(input + i, at));
      }
    }
    if (job.op == TUTTI_AVERAGE) total.divide(job.inputs);
    w.put(at, total.encode(), bytes);
  });
}

/// Any operation at any address. enter(value, input) gives what combine(total, value) takes.
template <class Format, class Enter, class Combine>
TUTTI_DEVICE void fold(const Worker& w, uint64_t skipped, Enter enter, Combine combine) {
  const Job& job = w.job;
  // The totals of 8-bit values leave no registers for more.
  ReadAhead<Format::kBits == 8 ? kLoadsInFlight - 2 : kLoadsInFlight> reader(
      job.at + job.outputs, job.inputs, job.amount, w.share);
  w.for_pieces(skipped, [&](uint64_t at, unsigned bytes) {
    Values<Format> total{};
    TUTTI_ROLLED
    for (unsigned input = 0; input < job.inputs; ++input) {
      const auto next = Values<Format>::decode(job.flagged ? w.fetch(job.outputs + input, at, bytes)
                                                           : reader.read(input, at, bytes));
      TUTTI_UNROLL
      for (int i = 0; i < Values<Format>::kCount; ++i) {
        const auto value = enter(next.of[i], input);
        total.of[i] = input == 0 ? value : combine(total.of[i], value);
      }
    }
    if constexpr (std::is_floating_point_v<typename Format::Wide>) {
      if (job.op == TUTTI_AVERAGE) total.divide(job.inputs);
    }
    w.put(at, total.encode(), bytes);
  });
}

TUTTI_DEVICE bool has_hot_loops(const Job& job) {
  return (job.op == TUTTI_SUM || job.op == TUTTI_AVERAGE) &&
         (job.dtype == TUTTI_FLOAT32 || job.dtype == TUTTI_BFLOAT16 || job.dtype == TUTTI_FLOAT16);
}

template <class Format, bool kHasHotLoops = false>
TUTTI_DEVICE void reduce_floats(const Worker& w) {
  using Wide = typename Format::Wide;
  const unsigned op = w.job.op;
  uint64_t done = 0;
  if constexpr (kHasHotLoops) {
    if (has_hot_loops(w.job) && w.job.flagged) return sum_packets<Format>(w);
    if (has_hot_loops(w.job) && w.job.aligned) done = sum_aligned<Format>(w);
  }
  fold<Format>(
      w, done,
      [&](Wide value, unsigned input) {
        return op == TUTTI_SCALED_SUM ? value * static_cast<Wide>(w.scales[input]) : value;
      },
      [&](Wide a, Wide b) { return combine_floats(op, a, b); });
}

template <int kBits>
TUTTI_DEVICE void reduce_integers(const Worker& w) {
  using Wide = typename Integer<kBits>::Wide;
  const bool is_bool = kBits == 8 && w.job.dtype == TUTTI_BOOL;
  const unsigned op = is_bool && w.job.op == TUTTI_SUM ? unsigned{TUTTI_OR} : w.job.op;
  const Wide sign = is_signed_integer(w.job.dtype) ? Wide{1} << (kBits - 1) : 0;
  fold<Integer<kBits>>(
      w, 0, [&](Wide value, unsigned) { return is_bool && value != 0 ? 1 : value; },
      [&](Wide a, Wide b) { return combine_integers(op, sign, a, b); });
}

/// The exact sum, divided towards zero. It is rare, so it reads each piece once per element.
TUTTI_DEVICE void average_integers(const Worker& w) {
  const Job& job = w.job;
  const unsigned bits = 8 * element_bytes(job.dtype);
  const uint64_t mask = ~uint64_t{0} >> (64 - bits);
  const uint64_t sign = is_signed_integer(job.dtype) ? uint64_t{1} << (bits - 1) : 0;
  w.for_pieces(0, [&](uint64_t at, unsigned bytes) {
    Piece result{};
    TUTTI_ROLLED
    for (unsigned shift = 0; shift < 8 * bytes; shift += bits) {
      // With its sign bit flipped, each value is greater by `sign`, and none is negative.
      uint64_t whole = 0;
      uint64_t rest = 0;
      TUTTI_ROLLED
      for (unsigned input = 0; input < job.inputs; ++input) {
        const Piece piece = w.fetch(job.outputs + input, at, bytes);
        const uint64_t value = ((shift < 64 ? piece.low : piece.high) >> shift % 64 & mask) ^ sign;
        whole += value / job.inputs;
        rest += value % job.inputs;
      }
      whole += rest / job.inputs;
      if (whole < sign && rest % job.inputs != 0) ++whole;
      const uint64_t placed = (whole ^ sign) << shift % 64;
      result = {result.low | (shift < 64 ? placed : 0), result.high | (shift < 64 ? 0 : placed)};
    }
    w.put(at, result, bytes);
  });
}

TUTTI_DEVICE void reduce(const Worker& w) {
  if (w.job.flagged && !has_hot_loops(w.job)) w.await_inputs();
  switch (w.job.dtype) {
    case TUTTI_FLOAT32:
      return reduce_floats<Float32, true>(w);
    case TUTTI_BFLOAT16:
      return reduce_floats<BFloat16, true>(w);
    case TUTTI_FLOAT16:
      return reduce_floats<Float16, true>(w);
    case TUTTI_FLOAT64:
      return reduce_floats<Float64>(w);
    case TUTTI_FLOAT8_E4M3:
      return reduce_floats<Float8E4M3>(w);
    case TUTTI_FLOAT8_E5M2:
      return reduce_floats<Float8E5M2>(w);
    default:
      break;
  }
  if (w.job.op == TUTTI_AVERAGE) return average_integers(w);
  const unsigned bytes = element_bytes(w.job.dtype);
  if (bytes == 1) return reduce_integers<8>(w);
  if (bytes == 2) return reduce_integers<16>(w);
  bytes == 4 ? reduce_integers<32>(w) : reduce_integers<64>(w);
}

/// Every narrow value is a float32 too, so that is the way between any two types.
TUTTI_DEVICE uint64_t widened(uint64_t code, unsigned from, unsigned to) {
  if (from == TUTTI_BFLOAT16) return code << 16;
  if (from == TUTTI_FLOAT16) {
    const float value = Float16::decode(code);
    return is_nan(value) ? kFloatNan | (code & 0x8000) << 16 : bits_of(value);
  }
  const int32_t value = from == TUTTI_INT8    ? static_cast<int8_t>(code)
                        : from == TUTTI_INT16 ? static_cast<int16_t>(code)
                                              : static_cast<int32_t>(code);
  if (to == TUTTI_FLOAT32) return bits_of(static_cast<float>(value));
  if (to == TUTTI_FLOAT16) return Float16::encode(static_cast<float>(value));
  if (to == TUTTI_BFLOAT16) return BFloat16::encode(static_cast<float>(value));
  return static_cast<uint32_t>(value);
}

TUTTI_DEVICE void widen(const Worker& w) {
  const Job& job = w.job;
  const unsigned narrow = element_bytes(job.op);
  const unsigned wide = element_bytes(job.dtype);
  TUTTI_ROLLED
  for (uint64_t i = w.share.first; i < job.amount; i += w.share.stride) {
    const uint64_t code = load_any(job.at[1] + i * narrow, narrow).low;
    store_any(job.at[0] + i * wide, {widened(code, job.op, job.dtype), 0}, wide);
  }
}

/// Peers may still be writing some of these words.
TUTTI_DEVICE void wipe(const Worker& w) {
  w.for_pieces(0, [&](uint64_t at, unsigned) {
    store_words(*reinterpret_cast<Piece*>(w.job.at[0] + at), {});
  });
}

}  // namespace tutti::cuda
