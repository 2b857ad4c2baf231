// The kernel for the local steps of a quantised all-reduce, with the blocks and the bits of
// src/kernels/quantise.cpp. A warp takes one block of values at a time. It waits for nobody.
#pragma once

#include <cfloat>

#include "cuda/device/formats.hpp"
#include "cuda/device/pieces.hpp"

namespace tutti::cuda {

/// One block of one owner's piece.
class QuantisedBlock {
 public:
  TUTTI_DEVICE QuantisedBlock(const QuantiseLaunch& launch, unsigned owner, uint64_t index)
      : q_(launch),
        owner_(owner),
        offset_(index * launch.block_bytes()),
        place_(launch.place_bytes()) {
    const uint64_t chunk = index * q_.block / q_.width;
    const uint64_t width = chunk < q_.whole_chunks() ? q_.width : q_.last_width();
    start_ = chunk * q_.width * q_.size + owner * width + index * q_.block % q_.width;
    const uint64_t left = start_ < q_.count ? q_.count - start_ : 0;
    length_ = left < q_.block ? left : q_.block;
  }

  /// Each value is computed twice, for the scale and for its code, so that a block of any length
  /// needs no memory.
  TUTTI_DEVICE void encode() const {
    // Compared as integers, a NaN is larger than any number.
    uint32_t peak = 0;
    for_values([&](unsigned i) {
      const uint32_t size = bits_of(value(i)) & kFloatMagnitude;
      if (size > peak) peak = size;
    });
    const float scale = scale_for(warp_max(peak));
    const float inverse = 1 / scale;
    std::byte* to = q_.outgoing + owner_ * place_ + offset_;
    if (lane() == 0) store_any(to, {bits_of(scale), 0}, sizeof(float));
    for_values([&](unsigned i) {
      store_scalar<uint8_t>(to + sizeof(float) + i,
                            is_nan(scale) ? 0 : code_of(value(i) * inverse));
    });
  }

  TUTTI_DEVICE void decode() const {
    const unsigned bytes = element_bytes(q_.dtype);
    for_values([&](unsigned i) {
      const float sum = decoded(q_.outgoing + owner_ * place_, i);
      const uint64_t code = q_.dtype == TUTTI_FLOAT32    ? Float32::encode(sum)
                            : q_.dtype == TUTTI_BFLOAT16 ? BFloat16::encode(sum)
                                                         : Float16::encode(sum);
      store_any(q_.output + (start_ + i) * bytes, {code, 0}, bytes);
    });
  }

 private:
  static TUTTI_DEVICE unsigned lane() { return thread_index() % kWarpThreads; }

  template <class Body>
  TUTTI_DEVICE void for_values(Body body) const {
    for (unsigned i = lane(); i < length_; i += kWarpThreads) body(i);
  }

  /// The owner's own contribution comes first, and is never encoded.
  TUTTI_DEVICE float value(unsigned i) const {
    const unsigned bytes = element_bytes(q_.dtype);
    const uint64_t code = load_any(q_.input + (start_ + i) * bytes, bytes).low;
    float sum = q_.dtype == TUTTI_FLOAT32    ? Float32::decode(code)
                : q_.dtype == TUTTI_BFLOAT16 ? BFloat16::decode(code)
                                             : Float16::decode(code);
    if (q_.step == QuantiseLaunch::encode) return sum;
    TUTTI_ROLLED
    for (unsigned sender = 0; sender < q_.size; ++sender) {
      if (sender != q_.rank) sum += decoded(q_.incoming + sender * place_, i);
    }
    return q_.averages ? sum / static_cast<float>(q_.size) : sum;
  }

  /// A NaN scale makes it NaN.
  TUTTI_DEVICE float decoded(const std::byte* place, unsigned i) const {
    const float scale = as_float(load_any(place + offset_, sizeof(float)).low);
    const auto code = load_scalar<uint8_t>(place + offset_ + sizeof(float) + i);
    if (q_.format == TUTTI_INT8) return static_cast<float>(static_cast<int8_t>(code)) * scale;
    return (q_.format == TUTTI_FLOAT8_E4M3 ? Float8E4M3::decode(code) : Float8E5M2::decode(code)) *
           scale;
  }

  /// Within its bounds a scale has a normal inverse, and no code times the scale overflows.
  TUTTI_DEVICE float scale_for(uint32_t peak) const {
    if (peak >= kFloatInfinity) return as_float(kFloatNan);
    const float top = q_.format == TUTTI_INT8 ? 127 : q_.format == TUTTI_FLOAT8_E4M3 ? 448 : 57344;
    const float most = FLT_MAX / top * (1 - FLT_EPSILON);
    const float scale = as_float(peak) / top;
    return scale < FLT_MIN ? FLT_MIN : scale > most ? most : scale;
  }

  TUTTI_DEVICE uint8_t code_of(float scaled) const {
    if (q_.format == TUTTI_FLOAT8_E4M3) return Float8E4M3::encode(scaled);
    if (q_.format == TUTTI_FLOAT8_E5M2) return Float8E5M2::encode(scaled);
    // Adding 1.5 * 2^23 rounds to nearest even, and leaves the integer in the low bits.
    return bits_of(scaled + 0x1.8p23F);
  }

  const QuantiseLaunch& q_;
  unsigned owner_;
  uint64_t offset_;  // of its scale and codes, within a place
  uint64_t place_;
  uint64_t start_;  // of its values
  unsigned length_;
};

TUTTI_DEVICE void quantise(const QuantiseLaunch& launch, std::byte* /*shared*/) {
  const bool sums = launch.step == QuantiseLaunch::sum;
  const uint64_t per_rank = launch.blocks_per_rank();
  const uint64_t end = sums ? per_rank : per_rank * launch.size;
  const unsigned warps = grid_blocks() * block_threads() / kWarpThreads;
  const unsigned warp = (block_index() * block_threads() + thread_index()) / kWarpThreads;
  for (uint64_t item = warp; item < end; item += warps) {
    const unsigned owner = sums ? launch.rank : item / per_rank;
    const QuantisedBlock block(launch, owner, item % per_rank);
    if (launch.step == QuantiseLaunch::decode) {
      block.decode();
    } else if (sums || owner != launch.rank) {
      block.encode();
    }
  }
}

}  // namespace tutti::cuda
