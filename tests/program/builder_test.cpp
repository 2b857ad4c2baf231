// Mistakes in the use of the builder.

#include <gmock/gmock.h>

#include <thread>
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

TEST(ProgramBuilder, RefusesWhatHasOutlivedItsProgram) {
  std::optional<Value> bytes;
  std::optional<Variable> length;
  const auto keep = [&](Builder& p) {
    bytes = p.bytes();
    length = p.variable();
  };
  // On another thread's stack, so that no later recording takes its place.
  std::thread([&] {
    tutti_program* recorded = nullptr;
    EXPECT_EQ(record({.ranks = 1}, keep, &recorded), TUTTI_OK);
    tutti_program_destroy(recorded);
  }).join();
  expect_foreign_value([&](Builder& /*p*/) { *bytes + 1; });
  expect_foreign_value([&](Builder& /*p*/) { *length + 1; });
}

}  // namespace
}  // namespace tutti::program
