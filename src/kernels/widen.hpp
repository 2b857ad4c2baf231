#pragma once

#include <tutti/tutti.h>

#include <cstddef>

namespace tutti {

/// Signed and unsigned 8-bit integers, int16, int32, float16, bfloat16 and float32 widen to those
/// of them that are larger; a float only to a float. Every such conversion is exact.
bool can_widen(tutti_dtype from, tutti_dtype to);

/// The ranges are disjoint, and have any alignment.
void widen(std::byte* to, tutti_dtype to_type, const std::byte* from, tutti_dtype from_type,
           size_t count);

}  // namespace tutti
