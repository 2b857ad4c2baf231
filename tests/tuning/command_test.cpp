// `tutti tune`: its decisions on made-up times, and the command on real ones.

#include <random>

#include "base/errors.hpp"
#include "cli/shell.hpp"
#include "engine/recorded.hpp"
#include "tune/stopwatch.hpp"
#include "tune/tuner.hpp"
#include "tuning/tables.hpp"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr CallClass kPairsAllReduce{{1, 2, Cores::enough}, TUTTI_ALL_REDUCE, Buffers::ordinary};
constexpr Choice kSpecial{Algorithm::two_shot, 32 * kKiB};

struct MadeUpMachine {
  double jitter;
  std::array<double, 2> special = {1, 1};  ///< its time by end; all others take 1
  double drift = 1;                        ///< from one sample to the next
};

// How many of `tries` end with a winner, which must be the special choice if that is faster.
int winners_on(const MadeUpMachine& machine, int tries) {
  std::mt19937 random;
  std::lognormal_distribution<double> noise(0, machine.jitter);
  const std::vector<Choice> candidates = tunable_choices(kPairsAllReduce);
  int winners = 0;
  for (int attempt = 0; attempt < tries; ++attempt) {
    double pace = 1;
    const auto sample = [&](std::optional<Choice> choice, tune::End end) {
      const double preempted = random() % 50 == 0 ? 20 : 1;
      pace *= machine.drift;
      return (choice == kSpecial ? machine.special[end] : 1) * noise(random) * preempted * pace;
    };
    const std::optional<Choice> winner = tune::find_winner(candidates, sample).winner;
    if (winner) EXPECT_EQ(winner, kSpecial);
    winners += winner ? 1 : 0;
  }
  return winners;
}

TEST(TuneSearch, KeepsTheDefaultAmongEqualsHoweverNoisy) {
  for (const double jitter : {0.02, 0.3, 1.0}) EXPECT_EQ(winners_on({jitter}, 500), 0);
  EXPECT_EQ(winners_on({.jitter = 0.02, .drift = 0.9}, 100), 0);
  EXPECT_EQ(winners_on({.jitter = 0.02, .drift = 1.1}, 100), 0);
}

TEST(TuneSearch, KeepsTheDefaultAgainstASlightOrOneSidedGain) {
  EXPECT_EQ(winners_on({0.005, {0.98, 0.98}}, 100), 0);
  EXPECT_EQ(winners_on({0.02, {0.5, 1.1}}, 100), 0);
  EXPECT_EQ(winners_on({0.02, {1.1, 0.5}}, 100), 0);
}

TEST(TuneSearch, FindsARealGain) { EXPECT_GE(winners_on({0.05, {0.75, 0.75}}, 100), 95); }

TEST(TuneStopwatch, RefusesATimeForAWrongResultOrAnotherAlgorithm) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    const Tuning none;
    const auto sample_of = [&](tutti_call_kind kind) {
      CallClass calls = kPairsAllReduce;
      calls.kind = kind;
      tune::Stopwatch(comm, TUTTI_FLOAT32, none, {calls, 512, 1024}).sample({}, tune::kHighEnd);
    };
    const Recorded idle =
        recorded({.name = "idle", .kind = TUTTI_ALL_GATHER, .ranks = 2}, [](program::Builder&) {});
    ASSERT_OK(tutti_comm_register_program(comm, idle.get(), 0, SIZE_MAX));
    EXPECT_THAT([&] { sample_of(TUTTI_ALL_GATHER); },
                FailsWith(TUTTI_ERROR_INTERNAL, "gave a wrong result"));

    const Recorded right = recorded({.name = "right", .ranks = 2}, [](program::Builder& p) {
      write_builtin(p, TUTTI_ALL_REDUCE, Algorithm::one_shot);
    });
    sample_of(TUTTI_ALL_REDUCE);
    ASSERT_OK(tutti_comm_register_program(comm, right.get(), 0, SIZE_MAX));
    EXPECT_THAT([&] { sample_of(TUTTI_ALL_REDUCE); },
                FailsWith(TUTTI_ERROR_INTERNAL, "was run by another algorithm"));
  });
}

TEST(TuneCommand, GivesAWinnerItsRangeInTheNextJob) {
  const TableFile file("won", table_text(""));
  const Job job{.prepare = [&](tutti_comm_options&) { setenv("TUTTI_TUNING", file.path(), 1); }};
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    // The last candidate wins the second of three ranges.
    int range = 0;
    const auto judge = [&](const std::vector<Choice>& candidates, const tune::Sampler& sample) {
      EXPECT_GT(sample(candidates.back(), tune::kLowEnd), 0);
      return tune::Verdict{++range == 2 ? std::optional(candidates.back()) : std::nullopt, 1, 2};
    };
    const tune::TuneOptions options{.kinds = {TUTTI_ALL_REDUCE},
                                    .buffers = {Buffers::ordinary},
                                    .max_bytes = 512,
                                    .output = file.path()};
    EXPECT_EQ(tune::tune_table(comm, options, judge), 0);
  });
  EXPECT_THAT(read_file(file.path(), kMiB),
              ContainsRegex("128 +256 +two_shot +8K +# 1.00 us, where packets took 2.00\nend"));
  expect_ranks_pass(job, [](tutti_comm* comm) {
    for (const size_t count : {32, 33, 64, 65}) {
      Ints data(count);
      ASSERT_OK(submit(comm, sum_call(data)));
      EXPECT_STREQ(history(comm).back().algorithm,
                   count == 33 || count == 64 ? "two_shot" : "packets");
    }
  });
}

// Whatever the cores of this machine.
const std::string kOldRows = "cat >t <<'END'\n" + table_text(R"(# my remark
1 2 enough  all_reduce ordinary 0 128 one_shot 8K # stale
1 2 too_few all_reduce ordinary 0 128 one_shot 8K # stale
1 2 enough  scatter    shared   1M 2M staged   -  # later
1 2 too_few scatter    shared   1M 2M staged   -  # later
1 5 too_few reduce     ordinary 0 128 one_shot 8K # other ranks)") +
                             "END\n";

TEST(TuneCommand, ShowsProgressAndWritesATableThatTheLibraryLoads) {
  const Outcome run = shell(R"(set -e
      tutti tune -n 2 reduce -b 128K -e 300K
      TUTTI_TUNING=tutti.tuning tutti bench reduce -n 2 -b 256K -e 256K -i 1
      ls -A)");
  EXPECT_EQ(run.status, 0) << run.output;
  EXPECT_THAT(run.output, ContainsRegex("  1/4] reduce +ordinary +128K to 256K +(keeps|takes) "));
  EXPECT_THAT(run.output, ContainsRegex("  4/4] reduce +shared +256K to 300K +(keeps|takes) "));
  EXPECT_THAT(run.output, HasSubstr("Measured 4 of 4 ranges"));
  EXPECT_THAT(run.output, testing::EndsWith(" GB/s\ntutti.tuning\n"));
}

TEST(TuneCommand, KeepsWhatIsMeasuredAndAllOtherRowsWhenInterrupted) {
  const Outcome run = shell(kOldRows + R"(mkfifo progress
      TUTTI_TUNING=t env --default-signal=INT tutti tune -n 2 >progress 2>/dev/null &
      { read title; read first; kill -INT $!; cat; } <progress
      wait $!; echo "status $?"
      tutti tune --print t | grep -o '# [a-z].*' | sort | uniq -c; ls -A)");
  EXPECT_THAT(run.output, HasSubstr("Interrupted. Measured "));
  EXPECT_THAT(run.output, ContainsRegex("status 130\n +2 # later\n +1 # my remark\n"
                                        " +1 # other ranks\n +1 # stale\nprogress\nt\n$"));
}

TEST(TuneCommand, TunesTheNetworkUnderALauncherAndWritesOnEveryHost) {
  const Outcome run = shell(R"(set -e; mkdir 0 1
      tutti run -n 3 -- bash -c 'export TUTTI_HOST=$((RANK % 2)); cd $TUTTI_HOST
                                 exec tutti tune all_reduce -b 32K -e 64K'
      cmp 0/tutti.tuning 1/tutti.tuning)");
  EXPECT_EQ(run.status, 0) << run.output;
  EXPECT_THAT(run.output, HasSubstr("Tuning 3 ranks on 2 hosts"));
  EXPECT_THAT(run.output, ContainsRegex("1/1] all_reduce +ordinary +32K to 64K .*doubling 256K"));
}

TEST(TuneCommand, RefusesWhatItCannotDoAndTouchesNoOtherFile) {
  expect_failure("tutti tune -n 2 all_gather_v", 2, "all_gather_v not in");
  expect_failure("tutti run -n 1 -- tutti tune", 1, "2 ranks or more");
  expect_failure("tutti tune -n 2 -b 2K -e 1K", 1, "Raise --max-bytes");
  expect_failure("tutti tune -n 2 -e 200T", 1, "Lower --max-bytes");
  const Outcome unwritable = shell("tutti tune -n 2 -o no/such");
  EXPECT_THAT(unwritable.output, HasSubstr("cannot write \"no/such\""));
  EXPECT_THAT(unwritable.output, Not(HasSubstr("Tuning")));
  const Outcome other = shell("echo precious >f; tutti run -n 2 -- tutti tune -o f; cat f");
  EXPECT_THAT(other.output, HasSubstr("f:1: this is not a tuning table"));
  EXPECT_THAT(other.output, testing::EndsWith("\nprecious\n"));
  expect_failure("echo precious >f; TUTTI_TUNING=f tutti info", 1, "TUTTI_TUNING: f:1: ");
}

}  // namespace
}  // namespace tutti::test
