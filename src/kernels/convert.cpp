#include "kernels/convert.hpp"

#include <algorithm>

#include "kernels/float_environment.hpp"

namespace tutti {
namespace {

// It stays in the first cache, and is a whole number of blocks.
constexpr size_t kTileValues = 8 * program::kBlockValues;

void load_tile(float* to, const std::byte* from, tutti_dtype type, size_t count, float weight,
               Into into) {
  if (!is_block_format(type))
    return find_converter(type).load_scaled(to, from, count, weight, into);
  const BlockCodec codec = find_block_codec(type);
  if (weight == 1) return codec.decode(to, from, count, program::kBlockValues, into);
  float values[kTileValues];
  codec.decode(values, from, count, program::kBlockValues, Into::replace);
  load_tile(to, reinterpret_cast<std::byte*>(values), TUTTI_FLOAT32, count, weight, into);
}

void store_floats(std::byte* to, tutti_dtype type, const float* from, size_t count) {
  if (!is_block_format(type)) return find_converter(type).store(to, from, count);
  find_block_codec(type).encode(to, from, count, program::kBlockValues, nullptr);
}

}  // namespace

void convert_row(std::byte* to, tutti_dtype to_type, const std::byte* from, tutti_dtype from_type,
                 size_t count, float weight, Into into) {
  const DefaultFloatModes modes;
  const auto is_floats = [](const std::byte* row, tutti_dtype type) {
    return type == TUTTI_FLOAT32 && reinterpret_cast<uintptr_t>(row) % alignof(float) == 0;
  };
  if (is_floats(from, from_type) && weight == 1 && into == Into::replace) {
    return store_floats(to, to_type, reinterpret_cast<const float*>(from), count);
  }
  for (size_t at = 0; at < count; at += kTileValues) {
    const size_t values = std::min(kTileValues, count - at);
    const std::byte* source = from + row_bytes(from_type, at);
    std::byte* target = to + row_bytes(to_type, at);
    if (is_floats(to, to_type)) {
      load_tile(reinterpret_cast<float*>(target), source, from_type, values, weight, into);
      continue;
    }
    float tile[kTileValues];
    if (into == Into::add) load_tile(tile, target, to_type, values, 1, Into::replace);
    load_tile(tile, source, from_type, values, weight, into);
    store_floats(target, to_type, tile, values);
  }
}

}  // namespace tutti
