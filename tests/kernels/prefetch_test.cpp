#include "kernels/prefetch.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace tutti {
namespace {

TEST(CopyAhead, IsMemmoveAtEveryLengthAndOverlap) {
  constexpr ptrdiff_t kFrom = 10'001;
  std::vector<std::byte> start(30'000);
  for (size_t i = 0; i < start.size(); ++i) start[i] = static_cast<std::byte>(i % 251);
  for (const ptrdiff_t bytes : {0, 1, 2047, 2048, 2049, 2112, 2113, 4096, 9999}) {
    for (const ptrdiff_t gap : std::vector<ptrdiff_t>{0, 1, 15, 16, 64, 2048, bytes - 1, bytes}) {
      for (const ptrdiff_t to : {kFrom - gap, kFrom + gap}) {
        std::vector<std::byte> ours = start;
        std::vector<std::byte> expected = start;
        copy_ahead(ours.data() + to, ours.data() + kFrom, bytes);
        std::memmove(expected.data() + to, expected.data() + kFrom, bytes);
        EXPECT_TRUE(ours == expected) << bytes << " bytes, moved by " << to - kFrom;
      }
    }
  }
}

}  // namespace
}  // namespace tutti
