// The integer reductions for which most SIMD targets have no instruction.
#pragma once

#include "kernels/reduce.hpp"

namespace tutti {

/// The wrapping product, for uint8_t and uint64_t.
template <class T>
void scalar_product(const ReduceJob& job);

/// The exact mean, truncated toward zero, for the integers of 8 to 64 bits.
template <class T>
void scalar_average(const ReduceJob& job);

}  // namespace tutti
