#include "kernels/reduce_scalar.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

namespace tutti {
namespace {

template <class T>
T element(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

/// Works in blocks on the stack, so that an output may be an input, and so that the inner loops
/// are simple enough for the compiler to vectorise.
template <class T, class Total, class Combine, class Finish>
void reduce_blocks(const ReduceJob& job, Combine combine, Finish finish) {
  constexpr size_t kBlock = 256;
  for (size_t at = 0; at < job.bytes; at += kBlock * sizeof(T)) {
    const size_t count = std::min(kBlock, (job.bytes - at) / sizeof(T));
    Total totals[kBlock];
    for (size_t k = 0; k < count; ++k) totals[k] = Total{element<T>(job.inputs[0] + at, k)};
    for (size_t i = 1; i < job.input_count; ++i) {
      const std::byte* input = job.inputs[i] + at;
      for (size_t k = 0; k < count; ++k) totals[k] = combine(totals[k], element<T>(input, k));
    }
    T results[kBlock];
    for (size_t k = 0; k < count; ++k) results[k] = static_cast<T>(finish(totals[k]));
    for (size_t o = 0; o < job.output_count; ++o) {
      std::memcpy(job.outputs[o] + at, results, count * sizeof(T));
    }
  }
}

}  // namespace

template <class T>
void scalar_product(const ReduceJob& job) {
  reduce_blocks<T, T>(job, std::multiplies<T>(), std::identity());
}

template <class T>
void scalar_average(const ReduceJob& job) {
  // Room for the sum of 2^15 inputs.
  using Total = std::conditional_t<sizeof(T) <= 2, int32_t,
                                   std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>>;
  const auto count = static_cast<Total>(job.input_count);
  reduce_blocks<T, Total>(job, std::plus<Total>(), [count](Total sum) { return sum / count; });
}

template void scalar_product<uint8_t>(const ReduceJob&);
template void scalar_product<uint64_t>(const ReduceJob&);

template void scalar_average<int8_t>(const ReduceJob&);
template void scalar_average<uint8_t>(const ReduceJob&);
template void scalar_average<int16_t>(const ReduceJob&);
template void scalar_average<uint16_t>(const ReduceJob&);
template void scalar_average<int32_t>(const ReduceJob&);
template void scalar_average<uint32_t>(const ReduceJob&);
template void scalar_average<int64_t>(const ReduceJob&);
template void scalar_average<uint64_t>(const ReduceJob&);

}  // namespace tutti
