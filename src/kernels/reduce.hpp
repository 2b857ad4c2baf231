#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tutti {

inline constexpr size_t kMostReduceOperands = 255;  ///< inputs, and likewise outputs

/// Combines equally long inputs, element by element and in index order, into every output.
/// Pointers have any alignment. An output is disjoint from each input, or equal to it.
struct ReduceJob {
  std::byte* const* outputs;
  size_t output_count;
  const std::byte* const* inputs;
  size_t input_count;    ///< at least 1
  size_t bytes;          ///< a whole number of elements; may be 0
  const double* scales;  ///< one per input; read by the scaled sum alone
};

using ReduceKernel = void (*)(const ReduceJob&);

/// The kernel of this machine's best SIMD target; null if `dtype` has no such operation.
/// Not for a hot path: look it up once.
ReduceKernel find_reduce_kernel(tutti_dtype dtype, tutti_op op);

/// The SIMD targets that are compiled in and that this machine runs, the one in use first.
std::vector<std::string> simd_targets();

}  // namespace tutti
