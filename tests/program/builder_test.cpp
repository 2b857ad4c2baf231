// Mistakes in the use of the builder.

#include <gmock/gmock.h>

#include <tutti/program.hpp>

namespace tutti::program {
namespace {

void expect_foreign_value(const std::function<void(Builder&)>& write) {
  tutti_program* recorded = nullptr;
  EXPECT_EQ(record({.ranks = 2}, write, &recorded), TUTTI_ERROR_INVALID_ARGUMENT);
  EXPECT_THAT(tutti_last_error(), testing::HasSubstr("belongs to another rank"));
  tutti_program_destroy(recorded);
}

TEST(ProgramBuilder, RefusesWhatWasKeptFromTheRankBefore) {
  std::optional<Value> half;
  expect_foreign_value([&](Builder& p) {
    if (p.rank() == 0) half = p.bytes() / 2;
    p.copy(p.output(), p.input(), *half);
  });

  std::optional<Variable> length;
  expect_foreign_value([&](Builder& p) {
    if (p.rank() == 0) length = p.variable();
    p.set(*length, p.bytes());
  });
}

}  // namespace
}  // namespace tutti::program
