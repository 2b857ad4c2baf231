// How fast one core sums 2 to 64 inputs, laid out as they are in a host's windows.
#include <fmt/format.h>

#include <cstring>
#include <memory>

#include "base/types.hpp"
#include "kernels/reduce.hpp"
#include "method.hpp"

namespace tutti::bench {
namespace {

constexpr std::array<size_t, 7> kInputCounts = {2, 3, 4, 8, 16, 32, 64};
constexpr size_t kStride = 3 * kMiB;  // about a window

// Each call reads `bytes` of each input, further on in a range of `reach`.
double gigabytes_a_second(tutti_dtype dtype, size_t count, size_t bytes, size_t reach,
                          std::byte* memory) {
  const ReduceKernel kernel = find_reduce_kernel(dtype, TUTTI_SUM);
  std::vector<const std::byte*> inputs(count);
  std::vector<double> rates;
  for (size_t round = 0, at = 0; round < kRounds; ++round) {
    const size_t calls = 64 * kMiB / (bytes * count);
    const double start = now_us();
    for (size_t call = 0; call < calls; ++call, at = (at + bytes) % reach) {
      for (size_t k = 0; k < count; ++k) inputs[k] = memory + (k + 1) * kStride + at;
      kernel({&memory, 1, inputs.data(), count, bytes, nullptr});
    }
    rates.push_back(static_cast<double>(calls * bytes * count) / (now_us() - start) / 1e3);
  }
  return median(rates);
}

}  // namespace
}  // namespace tutti::bench

int main() {
  using namespace tutti;
  using namespace tutti::bench;
  const size_t bytes = (kInputCounts.back() + 1) * kStride;
  const std::unique_ptr<void, decltype(&std::free)> memory(std::aligned_alloc(4096, bytes),
                                                           std::free);
  std::memset(memory.get(), 0x30, bytes);  // an ordinary small number in every type

  fmt::print("{:<24}", "inputs");
  for (const size_t count : kInputCounts) fmt::print("{:>7}", count);
  for (const bool cached : {true, false}) {
    for (const tutti_dtype dtype :
         {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
      fmt::print("\n{:<24}", fmt::format("{},{}", name_of(dtype), cached ? "cached" : "fetched"));
      for (const size_t count : kInputCounts) {
        fmt::print("{:>7.1f}",
                   gigabytes_a_second(dtype, count, 8 * kKiB, cached ? 8 * kKiB : kStride,
                                      static_cast<std::byte*>(memory.get())));
      }
    }
  }
  fmt::print("\n");
}
