// The kernel that takes narrow floats to float32 and back, for sums that cross hosts. It waits for
// nobody.
#pragma once

#include "cuda/device/formats.hpp"
#include "cuda/device/pieces.hpp"

namespace tutti::cuda {

/// A thread takes a piece of narrow values at a time, and so two or four of float32.
template <class Narrow>
TUTTI_DEVICE void convert_as(const ConvertLaunch& launch) {
  using Wide = Values<Float32>;
  constexpr unsigned kGrowth = Float32::kBits / Narrow::kBits;
  const Share share{block_index() * block_threads() + thread_index(),
                    grid_blocks() * block_threads()};
  share.for_pieces(0, launch.count * Narrow::kBits / 8, [&](uint64_t at, unsigned bytes) {
    Values<Narrow> values{};
    if (launch.widens) values = Values<Narrow>::decode(load_any(launch.input + at, bytes));
    TUTTI_UNROLL
    for (unsigned part = 0; part < kGrowth; ++part) {
      const unsigned start = part * kPieceBytes;
      if (start >= bytes * kGrowth) break;
      const unsigned length =
          program::calculate(program::Opcode::min, bytes * kGrowth - start, kPieceBytes);
      Wide wide{};
      if (!launch.widens)
        wide = Wide::decode(load_any(launch.input + at * kGrowth + start, length));
      TUTTI_UNROLL
      for (int i = 0; i < Wide::kCount; ++i) {
        float& value = values.of[part * Wide::kCount + i];
        launch.widens ? wide.of[i] = value : value = wide.of[i];
      }
      if (launch.widens) store_any(launch.output + at * kGrowth + start, wide.encode(), length);
    }
    if (!launch.widens) store_any(launch.output + at, values.encode(), bytes);
  });
}

TUTTI_DEVICE void convert(const ConvertLaunch& launch) {
  if (launch.narrow_dtype == TUTTI_BFLOAT16) convert_as<BFloat16>(launch);
  if (launch.narrow_dtype == TUTTI_FLOAT16) convert_as<Float16>(launch);
  if (launch.narrow_dtype == TUTTI_FLOAT8_E4M3) convert_as<Float8E4M3>(launch);
  if (launch.narrow_dtype == TUTTI_FLOAT8_E5M2) convert_as<Float8E5M2>(launch);
}

}  // namespace tutti::cuda
