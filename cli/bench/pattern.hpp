#pragma once

#include <cstddef>
#include <vector>

#include "bench/workload.hpp"

namespace tutti::bench {

/// Every rank's scale in a scaled sum.
inline constexpr double kScale = 0.5;

/// Inputs of any type whose reduction is known exactly, worked out without the library's kernels.
class Pattern {
 public:
  Pattern(tutti_call_kind kind, tutti_dtype dtype, tutti_op op, int ranks);

  void fill(std::byte* in, size_t count, int rank) const;
  /// How many elements of `segment` are wrong in `out`.
  size_t count_wrong(const std::byte* out, const Segment& segment) const;

 private:
  size_t element_bytes_;
  // One period of each.
  std::vector<std::vector<std::byte>> inputs_;
  std::vector<std::byte> reduction_;
};

}  // namespace tutti::bench
