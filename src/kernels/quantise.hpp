// The steps of quantised collectives. All pass through arrays of float32, which should be short
// enough to stay in the first cache. Pointers to bytes have any alignment.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>

namespace tutti {

/// How new values meet those of an array.
enum class Into { replace, add };

/// Between an element type and float32.
struct Converter {
  void (*load)(float* to, const std::byte* from, size_t count, Into into);
  void (*store)(std::byte* to, const float* from, size_t count);  ///< to nearest even
  /// As `load`, of the values times `factor`.
  void (*load_scaled)(float* to, const std::byte* from, size_t count, float factor, Into into);
};

/// Between float32 and blocks: each is a float32 scale and then a byte for each value. Only the
/// last may be short. A block that holds an infinity or a NaN has the scale NaN.
struct BlockCodec {
  /// `peaks` is null, or has an entry for each block: the scale is then for the larger of that and
  /// the block's own largest magnitude, which replaces it.
  void (*encode)(std::byte* to, const float* from, size_t count, size_t block, float* peaks);
  void (*decode)(float* to, const std::byte* from, size_t count, size_t block, Into into);
  /// Leaves in `values` what encoding them has lost; zero in a block whose scale is NaN.
  void (*subtract)(float* values, const std::byte* encoded, size_t count, size_t block);
};

constexpr size_t encoded_bytes(size_t count, size_t block) {
  return count + (count + block - 1) / block * sizeof(float);
}

/// These are null-filled for a type that has none. Every SIMD target gives the same bits.
/// Floats of up to 32 bits; int8 has a `load`.
Converter find_converter(tutti_dtype dtype);
/// Int8 and the two 8-bit floats.
BlockCodec find_block_codec(tutti_dtype format);

void divide(float* values, size_t count, float divisor);
/// (from + offsets) * scales, element by element.
void apply_scales(float* to, const float* from, const float* scales, const float* offsets,
                  size_t count, Into into);

}  // namespace tutti
