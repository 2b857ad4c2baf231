// The steps of a reduction that spans hosts, between which narrow floats stay in float32.
#pragma once

#include <array>
#include <span>
#include <tutti/program.hpp>

#include "base/tree.hpp"
#include "base/types.hpp"
#include "kernels/quantise.hpp"
#include "kernels/reduce.hpp"

namespace tutti {

/// How many times as long as the elements their partial results are: 1, 2 or 4.
constexpr size_t growth_of(program::Precision precision, tutti_dtype dtype, tutti_op op) {
  // The least and the greatest are exact in any type.
  const bool rounds = is_narrow_float(dtype) && op != TUTTI_MIN && op != TUTTI_MAX;
  // bfloat16 has float32's range, so a host's result can be rounded to it without overflowing.
  const bool is_rounded = precision == program::Precision::element ||
                          (precision == program::Precision::host && dtype == TUTTI_BFLOAT16);
  return rounds && !is_rounded ? sizeof(float) / kDtypes[dtype].size : 1;
}

/// Carries out Builder::combine and Builder::combine_tree for one call.
class Combiner {
 public:
  /// The output comes first, and then the inputs. `bytes` counts elements of the call's type.
  struct Job {
    std::span<std::byte* const> operands;
    std::span<const program::Precision> precisions;
    size_t bytes;
    bool by_tree;
  };

  Combiner() = default;
  /// `op` is neither the scaled sum nor, but for a narrow float, the average. An average is a sum
  /// that is divided by `ranks` just before it is rounded to Precision::element.
  Combiner(tutti_dtype dtype, tutti_op op, int ranks);

  size_t element_bytes() const { return element_bytes_; }
  size_t growth(program::Precision precision) const {
    return growths_[static_cast<size_t>(precision)];
  }
  /// Whether a single ordinary reduction of the call's type gives the same bits.
  bool is_ordinary(const Job& job) const;
  /// The output is disjoint from each input, or starts where it does and is no longer.
  void run(const Job& job) const;

 private:
  class Pass;

  std::array<uint8_t, 3> growths_{1, 1, 1};  // by Precision
  ReduceKernel kernel_ = nullptr;            // of the type in which tiles are accumulated
  Converter converter_{};
  size_t element_bytes_ = 1;
  bool adds_ = false;
  float divisor_ = 1;
};

}  // namespace tutti
