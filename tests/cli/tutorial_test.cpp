// What docs/programs.md says of its ring.

#include "cli/shell.hpp"

namespace tutti::test {
namespace {

TEST(Tutorial, TheRingPassesAndRacesWithoutItsLastWait) {
  const std::string save = "tutti run -n 4 -- ring_all_reduce p >/dev/null && ";
  const Outcome whole = shell(save + "tutti check p");
  EXPECT_EQ(whole.status, 0);
  EXPECT_THAT(whole.output, testing::HasSubstr("\"ring\" on 4 ranks passes"));

  expect_failure(
      save +
          R"sh(grep -v " wait .*$(grep ' wait ' p | tail -1 | grep -o '@.*')$" p >broken && tutti check broken)sh",
      1, "race: rank 1 at ring_all_reduce.cpp:37 reads");
}

}  // namespace
}  // namespace tutti::test
