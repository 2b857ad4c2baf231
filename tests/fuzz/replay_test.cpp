// Replays the fuzzers' seeds, and all that they have found, with the ordinary compiler.

#include <gtest/gtest.h>

#include <filesystem>

#include "base/file.hpp"
#include "base/types.hpp"
#include "fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

class Inputs : public testing::TestWithParam<size_t> {};

// A file's name begins "good" if the parser must take it, and otherwise "bad".
TEST_P(Inputs, AreTakenOrRefusedAsTheirNamesSay) {
  const Target& target = kTargets[GetParam()];
  std::array<int, 2> seen{};
  for (const auto& file : std::filesystem::directory_iterator(
           std::filesystem::path(TUTTI_FUZZ_INPUTS) / target.name)) {
    SCOPED_TRACE(file.path());
    const bool good = file.path().filename().string().starts_with("good");
    const std::string input = read_file(file.path(), kMiB);
    EXPECT_NO_THROW(EXPECT_EQ(target.run(input), good));
    EXPECT_NO_THROW(target.run(std::string_view(input).substr(0, input.size() / 2)));
    ++seen[good ? 1 : 0];
  }
  EXPECT_NE(seen[0], 0);
  EXPECT_NE(seen[1], 0);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Inputs, testing::Range<size_t>(0, kTargets.size()),
                         [](const auto& index) { return std::string(kTargets[index.param].name); });

}  // namespace
}  // namespace tutti::fuzz
