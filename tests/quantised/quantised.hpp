#pragma once

#include <tutti/quantised.h>

#include <array>
#include <vector>

#include "support/calls.hpp"
#include "support/on_hosts.hpp"
#include "support/reference.hpp"

namespace tutti::test {

using Floats = std::vector<float>;

/// Options that quantise a call of any size.
inline tutti_quant_options always(tutti_dtype format = TUTTI_INT8, size_t block = 0) {
  return {.struct_size = sizeof(tutti_quant_options),
          .format = format,
          .block = block,
          .least_bytes = 1};
}

inline tutti_status quantised(tutti_comm* comm, tutti_call_kind kind, const void* in, void* out,
                              size_t count, tutti_dtype dtype, tutti_op op,
                              const tutti_quant_options& options) {
  if (kind == TUTTI_ALL_GATHER) {
    return tutti_quantised_all_gather(comm, in, out, count, dtype, &options, nullptr);
  }
  return (kind == TUTTI_ALL_REDUCE ? tutti_quantised_all_reduce : tutti_quantised_reduce_scatter)(
      comm, in, out, count, dtype, op, &options, nullptr);
}

inline tutti_status sum(tutti_comm* comm, const Floats& in, Floats& out,
                        const tutti_quant_options& options, tutti_stream* stream = nullptr) {
  return tutti_quantised_all_reduce(comm, in.data(), out.data(), in.size(), TUTTI_FLOAT32,
                                    TUTTI_SUM, &options, stream);
}

/// Uniform between -1 and 1.
inline Floats noise(size_t count, uint64_t seed) {
  Floats values(count);
  uint64_t state = reference::next_random(seed);
  for (float& value : values) {
    value = static_cast<float>(reference::next_random(state) >> 40) * 0x1p-23F - 1;
  }
  return values;
}

}  // namespace tutti::test
