// The programs of dispatch and combine in the checker, and what they cost.

#include <gmock/gmock.h>

#include <set>

#include "check/trace.hpp"
#include "moe/samples.hpp"
#include "program/text.hpp"

namespace tutti::test {
namespace {

constexpr size_t kValues = 64;
constexpr size_t kStage = 8 * kKiB;

// Rank 3 is alone, and so is the relay of all the others.
Hosts three_hosts() { return Hosts(std::vector{0, 0, 0, 1, 2, 2}); }

// Every token chooses many experts on few ranks.
moe::Choices crowded_choices(int ranks) {
  moe::Choices choices{6, TUTTI_EXPERT_MAJOR,
                       std::vector<moe::Choices::Rank>(ranks, {20, 1, 0, 4})};
  for (size_t at = 0; at < choices.top_k * 20 * ranks; ++at) {
    choices.experts.push_back(static_cast<int32_t>((at / 6 * 7 + at % 6 * 3) % (4 * ranks)));
  }
  return choices;
}

struct Sample {
  Sample(tutti_call_kind kind, const Hosts& hosts)
      : choices(crowded_choices(static_cast<int>(hosts.by_rank().size()))),
        shape{kind, TUTTI_BFLOAT16, kValues, {}, kind == TUTTI_COMBINE},
        program(record_routed(moe::form_of(shape, moe::Routing(choices, hosts, 0)), hosts)),
        scenario(moe::scenario_of(shape, choices, hosts, kStage)) {}

  check::Report check() const {
    return check::check_calls(std::array{check::Call{program.get(), scenario}});
  }

  moe::Choices choices;
  moe::Shape shape;
  std::shared_ptr<const program::Program> program;
  check::Scenario scenario;
};

class BothWays : public ::testing::TestWithParam<tutti_call_kind> {};
INSTANTIATE_TEST_SUITE_P(Moe, BothWays, ::testing::ValuesIn(kRoutedKinds));

TEST_P(BothWays, PassOnSampledRoutings) {
  for (const Hosts& hosts : {Hosts(std::vector{0, 0, 0}), three_hosts()}) {
    const check::Report report = moe::check_samples(GetParam(), hosts, 30);
    EXPECT_FALSE(report.finding) << report.text;
  }
}

TEST_P(BothWays, TheCheckerFindsARowThatIsMisplaced) {
  Sample sample(GetParam(), three_hosts());
  ASSERT_FALSE(sample.check().finding);
  auto& rows = sample.scenario.buffers[4].rows;
  std::swap(rows[0], rows[1]);
  EXPECT_THAT(sample.check().text, ::testing::HasSubstr("row 0 of rank 4's output should be"));
}

TEST(MoePrograms, TheCheckerFindsAWeightThatIsMisplaced) {
  Sample sample(TUTTI_COMBINE, three_hosts());
  for (check::Buffers& buffers : sample.scenario.buffers) {
    buffers.tables[moe::kWeightsWord] = std::rotl(buffers.tables[moe::kWeightsWord], 32);
  }
  EXPECT_THAT(sample.check().text, ::testing::HasSubstr("row 0 of rank 0's output should be"));
}

TEST_P(BothWays, TheCheckerFindsAMissingWait) {
  Sample sample(GetParam(), Hosts(std::vector{0, 0, 0}));
  std::vector<program::Part> parts = sample.program->parts();
  std::ranges::find(parts[1].code, program::Opcode::wait_all, &program::Instruction::opcode)
      ->opcode = program::Opcode::agree;
  sample.program = std::make_shared<program::Program>(sample.program->spec(), parts);
  EXPECT_EQ(sample.check().status(), TUTTI_ERROR_PROGRAM);
}

TEST_P(BothWays, ATokenCrossesOnceToEachRankAndOnceToEachHost) {
  const Hosts hosts = three_hosts();
  const Sample sample(GetParam(), hosts);
  size_t to_ranks = 0;
  size_t to_hosts = 0;
  for (size_t token = 0; token < sample.choices.experts.size() / 6; ++token) {
    std::set<int> ranks;
    std::set<int> far_hosts;
    for (const int expert : std::span(sample.choices.experts).subspan(token * 6, 6)) {
      ranks.insert(expert / 4);
      far_hosts.insert(hosts.of(expert / 4));
    }
    far_hosts.erase(hosts.of(static_cast<int>(token / 20)));
    to_ranks += ranks.size();
    to_hosts += far_hosts.size();
  }

  const check::Trace trace = check::trace(*sample.program, sample.scenario, {});
  size_t sent = 0;
  size_t fetched = 0;  // a row that is read again at once is still in the reader's cache
  std::vector<check::Access> last_read(hosts.by_rank().size());
  for (check::StepId id = 0; id < trace.size(); ++id) {
    const check::Step& step = trace[id];
    if (step.opcode == program::Opcode::send) sent += step.bytes;
    if (step.opcode == program::Opcode::signal) last_read[step.rank] = {};
    for (const check::Access& access : trace.accesses(id)) {
      fetched += std::exchange(last_read[step.rank], access) != access ? 1 : 0;
    }
  }
  EXPECT_EQ(sent, to_hosts * kValues * 2);
  EXPECT_GT(fetched, 0);
  EXPECT_LE(fetched, to_ranks);
  EXPECT_LT(to_ranks, sample.choices.experts.size());
}

TEST_P(BothWays, AreTheSameAfterSavingAndLoading) {
  const Sample sample(GetParam(), three_hosts());
  const std::string text = program::to_text(*sample.program);
  Sample loaded = sample;
  loaded.program = program::from_text(text, "saved");
  EXPECT_EQ(program::to_text(*loaded.program), text);
  EXPECT_FALSE(loaded.check().finding);
}

}  // namespace
}  // namespace tutti::test
