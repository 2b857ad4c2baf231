#include "kernels/copy.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstring>
#include <vector>

namespace tutti {
namespace {

std::vector<std::byte> patterned(size_t bytes) {
  std::vector<std::byte> data(bytes);
  for (size_t i = 0; i < bytes; ++i) data[i] = static_cast<std::byte>(i % 251);
  return data;
}

TEST(Copies, AreMemmoveByEveryMethodOnEveryTarget) {
  constexpr ptrdiff_t kFrom = 10'001;
  const std::vector<std::byte> start = patterned(31'000);
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    if (std::ranges::count(simd_targets(), hwy::TargetName(rest & -rest)) == 0) continue;
    hwy::SetSupportedTargetsForTest(rest & -rest);
    for (const CopyMethod method :
         {CopyMethod::library, CopyMethod::prefetching, CopyMethod::streaming}) {
      for (const ptrdiff_t bytes : {0, 1, 63, 64, 65, 2047, 2112, 2113, 4096, 9900}) {
        for (const ptrdiff_t gap : std::vector<ptrdiff_t>{0, 1, 64, bytes - 1, bytes, bytes + 47}) {
          for (const ptrdiff_t to : {kFrom - gap, kFrom + gap}) {
            std::vector<std::byte> ours = start;
            std::vector<std::byte> expected = start;
            copy_bytes(method, ours.data() + to, ours.data() + kFrom, bytes);
            std::memmove(expected.data() + to, expected.data() + kFrom, bytes);
            EXPECT_TRUE(ours == expected)
                << name_of(method) << ' ' << bytes << " by " << to - kFrom;
          }
        }
      }
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(Copies, StreamAReductionWithItsOwnBitsAtAnyAlignment) {
  constexpr size_t kBytes = 5000;
  const std::vector<std::byte> start = patterned(5 * kBytes);
  for (const tutti_dtype dtype : {TUTTI_FLOAT64, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3}) {
    for (size_t skew = 0; skew < 64; skew += 3) {
      // The second output is also an input.
      const auto result = [&](size_t streamed) {
        std::vector<std::byte> data = start;
        const std::array outputs{&data[3 * kBytes + skew], &data[kBytes]};
        const std::array<const std::byte*, 3> inputs{data.data(), &data[kBytes], &data[2 * kBytes]};
        reduce_bytes(find_reduce_kernel(dtype, TUTTI_SUM),
                     {outputs.data(), 2, inputs.data(), 3, kBytes, nullptr}, streamed);
        return data;
      };
      EXPECT_TRUE(result(1) == result(0) && result(2) == result(0)) << dtype << " at " << skew;
    }
  }
}

}  // namespace
}  // namespace tutti
