#include "base/digest.hpp"

#include <gtest/gtest.h>

#include <set>

namespace tutti::test {
namespace {

TEST(Digest, LetsNoBitOfALaterNumberUndoOneOfAnEarlier) {
  std::set<uint64_t> values{Digest("pair").add(0, 0).value()};
  for (int first = 0; first < 64; ++first) {
    for (int second = 0; second < 64; ++second) {
      values.insert(Digest("pair").add(uint64_t{1} << first, uint64_t{1} << second).value());
    }
  }
  EXPECT_EQ(values.size(), 1 + 64 * 64);
}

TEST(Digest, DependsOnTheSubjectTheOrderAndTheLength) {
  const std::set values{Digest("a").add(1, 2).value(), Digest("b").add(1, 2).value(),
                        Digest("a").add(2, 1).value(), Digest("a").add(1, 2, 0).value()};
  EXPECT_EQ(values.size(), 4);
}

}  // namespace
}  // namespace tutti::test
