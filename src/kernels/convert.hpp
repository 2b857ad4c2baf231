// Builder::convert: a row from one type to another, through float32.
#pragma once

#include <tutti/program.hpp>

#include "base/types.hpp"
#include "kernels/quantise.hpp"

namespace tutti {

/// Such a type stands for blocks, each a float32 scale and kBlockValues values.
constexpr bool is_block_format(tutti_dtype type) {
  return type == TUTTI_INT8 || type == TUTTI_FLOAT8_E4M3 || type == TUTTI_FLOAT8_E5M2;
}
constexpr bool is_row_element(tutti_dtype type) {
  return type == TUTTI_FLOAT32 || type == TUTTI_BFLOAT16 || type == TUTTI_FLOAT16;
}
constexpr bool can_convert(tutti_dtype type) {
  return is_row_element(type) || is_block_format(type);
}

constexpr size_t row_bytes(tutti_dtype type, size_t count) {
  return is_block_format(type) ? encoded_bytes(count, program::kBlockValues)
                               : count * kDtypes[type].size;
}

/// to = from * weight, or with Into::add, which needs a `to` of float32, to += from * weight. Each
/// step is rounded to nearest even. The ranges are disjoint, and have any alignment.
void convert_row(std::byte* to, tutti_dtype to_type, const std::byte* from, tutti_dtype from_type,
                 size_t count, float weight, Into into);

}  // namespace tutti
