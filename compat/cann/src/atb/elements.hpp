// A tensor's elements as the two types in which Elewise calculates: float and int64_t.
#pragma once

#include <acl/acl.h>

#include <cstdint>
#include <span>

namespace tutti::cann {

/// fp16, bf16 or fp32.
bool is_float_type(aclDataType type);
/// int8 to int64, or uint8.
bool is_integer_type(aclDataType type);

/// Reads every `step`-th element from number `first` on. Wide is float for the floating types.
template <class Wide>
void load_elements(aclDataType type, const void* data, size_t first, size_t step,
                   std::span<Wide> values);

/// A floating type takes the nearest value, with ties to even. An integer type takes an integer's
/// low bits, and a float's whole part within its own limits, or 0 for NaN.
template <class Wide>
void store_elements(aclDataType type, void* data, size_t first, std::span<const Wide> values);

}  // namespace tutti::cann
