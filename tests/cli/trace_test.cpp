#include <fstream>
#include <random>

#include "base/error.hpp"
#include "base/file.hpp"
#include "cli/scene.hpp"
#include "support/trace_folder.hpp"
#include "trace/straggler.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Three ranks of the test NamesTheStraggler..., as version 1 wrote them.
const std::string kSampleTraces = TUTTI_SAMPLE_TRACES;

struct Merged {
  Outcome outcome;
  json events;
};

Merged merge_with_command(const std::string& folder) {
  const TraceFolder output;
  const std::string file = output.path() + "/timeline.json";
  const Outcome outcome = shell("tutti trace '" + folder + "' -o '" + file + "'");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  return {outcome, json::parse(std::ifstream(file))["traceEvents"]};
}

size_t events_named(const json& events, const std::string& name) {
  return std::ranges::count_if(events, [&](const json& event) { return event["name"] == name; });
}

// Perfetto drops a slice that overlaps another of its thread without lying inside it.
void expect_slices_nest(const json& events) {
  std::map<int, std::vector<std::pair<int64_t, int64_t>>> stacks;
  for (const json& event : events) {
    if (event["ph"] != "X") continue;
    const int64_t begin = std::llround(1e3 * event["ts"].get<double>());
    const int64_t end = begin + std::llround(1e3 * event["dur"].get<double>());
    auto& stack = stacks[event["tid"]];
    while (!stack.empty() && stack.back().second <= begin) stack.pop_back();
    const size_t depth = event["cat"] == "call" ? 0 : event["cat"] == "phase" ? 1 : 2;
    ASSERT_EQ(stack.size(), depth) << event;
    ASSERT_GE(begin, stack.empty() ? 0 : stack.back().first) << event;
    if (!stack.empty()) ASSERT_LE(end, stack.back().second) << event;
    stack.emplace_back(begin, end);
  }
}

Job traced_job(const TraceFolder& folder, int size, const char* name = "grads") {
  return {.size = size, .prepare = [&folder, name](tutti_comm_options& options) {
            setenv("TUTTI_TRACE_DIR", folder.path().c_str(), 1);
            options.name = name;
          }};
}

std::vector<std::string> sample_bytes() {
  std::vector<std::string> files;
  for (int rank = 0; rank < 3; ++rank) {
    files.push_back(
        read_file(kSampleTraces + "/rank" + std::to_string(rank) + ".tutti-trace", kMiB));
  }
  return files;
}

cli::TracedJob merge_bytes(const std::vector<std::string>& files) {
  std::vector<RankTrace> traces;
  traces.reserve(files.size());
  for (const std::string& bytes : files) traces.push_back(read_trace(bytes));
  return cli::merge_traces(std::move(traces), false);
}

TEST(TraceCommand, NamesTheStragglerAndShowsPhasesAndWaits) {
  for (const char* transport : {"shm", "tcp"}) {
    const TraceFolder folder;
    const Latch all_joined(3);
    setenv("TUTTI_TRANSPORT", transport, 1);
    expect_ranks_pass(traced_job(folder, 3), [&](tutti_comm* comm) {
      const int rank = tutti_comm_rank(comm);
      all_joined.arrive_and_wait();
      for (int call = 1; call <= 5; ++call) {
        Ints data(call == 5 ? 100'000 : 4);
        if (rank == 1 && call == 3) std::this_thread::sleep_for(Seconds(1));
        ASSERT_OK(submit(comm, sum_call(data)));
      }
      Ints word(1);
      if (rank == 0) ASSERT_OK(submit(comm, send_call(word, 2, 0)));
      if (rank == 2) ASSERT_OK(submit(comm, recv_call(word, TUTTI_ANY_SOURCE, 0)));
    });
    unsetenv("TUTTI_TRANSPORT");

    const auto [outcome, events] = merge_with_command(folder.path());
    EXPECT_THAT(outcome.output, AllOf(HasSubstr("\"grads\": the straggler is rank 1."),
                                      HasSubstr("most in all_reduce #3"), Not(HasSubstr("Still"))));
    expect_slices_nest(events);
    EXPECT_EQ(events_named(events, "all_reduce"), 15U);
    EXPECT_EQ(events_named(events, "process_name"), 3U);
    EXPECT_EQ(events_named(events, "recv"), 2U);
    EXPECT_GE(events_named(events, "agreement"), 2U);
    EXPECT_GE(events_named(events, "data"), 15U);
    EXPECT_TRUE(std::ranges::any_of(events, [](const json& event) {
      return event["name"] == "wait for rank 1" && event["dur"] > 3e5;
    }));
    EXPECT_THAT(events.dump(), HasSubstr(R"(rank 1 of \"grads\" (straggler))"));
    EXPECT_LT(folder.bytes_of(0).size(), 64 * kKiB);
  }
}

TEST(TraceCommand, ReadsRanksThatWereKilledFailedOrNeverDestroyed) {
  const TraceFolder folder;
  const auto exits = run_ranks(traced_job(folder, 3), [](tutti_comm* comm) {
    for (int call = 0; call < 4; ++call) ASSERT_OK(tutti_barrier(comm, nullptr));
    if (tutti_comm_rank(comm) == 1) std::raise(SIGKILL);
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST);
    if (tutti_comm_rank(comm) == 2) _exit(0);
  });
  EXPECT_THAT(exits, testing::ElementsAre(Passed(), KilledBy(SIGKILL), Passed()));

  const auto [outcome, events] = merge_with_command(folder.path());
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("the straggler is rank 1. It never began barrier #5"),
                                    HasSubstr("Failed: rank 1 died"),
                                    HasSubstr("without destroying it: ranks 1, 2")));
  EXPECT_EQ(read_trace(folder.bytes_of(1)).calls.size(), 4U);
  EXPECT_THAT(events.dump(), HasSubstr(tutti_status_name(TUTTI_ERROR_PEER_LOST)));
  expect_slices_nest(events);
}

TEST(TraceCommand, AFileKeepsItsSizeAndTheLatestCalls) {
  const TraceFolder folder;
  setenv("TUTTI_TRACE_MB", "0.01", 1);
  expect_ranks_pass(traced_job(folder, 2), [](tutti_comm* comm) {
    for (int call = 0; call < 500; ++call) ASSERT_OK(tutti_barrier(comm, nullptr));
  });
  unsetenv("TUTTI_TRACE_MB");
  EXPECT_LE(folder.bytes_of(0).size(), kMiB / 100);
  const RankTrace trace = read_trace(folder.bytes_of(0));
  ASSERT_GT(trace.calls.size(), 20U);
  EXPECT_EQ(trace.calls.back().number, 500U);
  EXPECT_EQ(trace.calls.front().number, 501 - trace.calls.size());
  EXPECT_THAT(
      merge_with_command(folder.path()).outcome.output,
      AllOf(HasSubstr("overwritten (TUTTI_TRACE_MB): ranks 0, 1"), Not(HasSubstr("never"))));
}

TEST(TraceCommand, ReadsARingThatMovedOnWhileItWasCopied) {
  const TraceFolder folder;
  setenv("TUTTI_TRACE_MB", "0.01", 1);
  expect_ranks_pass(traced_job(folder, 1), [&](tutti_comm* comm) {
    for (int call = 0; call < 500; ++call) ASSERT_OK(tutti_barrier(comm, nullptr));
    const std::string head = folder.bytes_of(0).substr(0, sizeof(TraceHead));
    for (int call = 0; call < 20; ++call) ASSERT_OK(tutti_barrier(comm, nullptr));
    const RankTrace trace = read_trace(head + folder.bytes_of(0).substr(head.size()));
    ASSERT_GT(trace.calls.size(), 20U);
    EXPECT_EQ(trace.calls.back().number, 500U);
    EXPECT_EQ(trace.calls.front().number, 501 - trace.calls.size());
  });
  unsetenv("TUTTI_TRACE_MB");
}

TEST(TraceCommand, TakesTheLatestJobAndKeepsItsNameAsText) {
  const TraceFolder folder;
  for (const char* name : {"earlier", kAwkwardName.c_str()}) {
    expect_ranks_pass(traced_job(folder, 2, name),
                      [](tutti_comm* comm) { ASSERT_OK(tutti_barrier(comm, nullptr)); });
  }
  const auto [outcome, events] = merge_with_command(folder.path());
  EXPECT_THAT(outcome.output, AllOf(HasSubstr(R"("a\"b\\c\n\x1b[2J)"), Not(HasSubstr("\x1b")),
                                    HasSubstr("Left out 1 earlier job")));
  EXPECT_EQ(events_named(events, "barrier"), 2U);
  EXPECT_THAT(shell("tutti trace --all " + folder.path()).output, HasSubstr("\"earlier\""));
}

TEST(TraceCommand, ReadsVersionOne) {
  const auto [outcome, events] = merge_with_command(kSampleTraces);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("\"grads\": the straggler is rank 1."),
                                    HasSubstr("most in all_reduce #3 (1.0 s)")));
  EXPECT_EQ(events_named(events, "all_reduce"), 15U);
  EXPECT_THAT(events.dump(), HasSubstr(R"("algorithm":"packets","count":4,"dtype":"int32")"));
  expect_slices_nest(events);
}

TEST(TraceCommand, AlignsTheClocksOfMachinesByTheirCollectives) {
  // Rank 2 moves to a machine that has been up for an hour longer, and whose wall clock agrees.
  constexpr uint64_t kHour = 3'600'000'000'000;
  std::vector<std::string> files = sample_bytes();
  const auto add = [&](size_t at, uint64_t amount) {
    uint64_t word = 0;
    std::memcpy(&word, &files[2][at], sizeof word);
    word += amount;
    std::memcpy(&files[2][at], &word, sizeof word);
  };
  add(offsetof(TraceHead, clock), 1);
  add(offsetof(TraceHead, started), kHour);
  add(offsetof(TraceHead, started_on_wall), kHour);
  for (size_t at = sizeof(TraceHead); at < files[2].size(); at += sizeof(TraceEvent)) {
    add(at + offsetof(TraceEvent, time), kHour);
  }

  const cli::TracedJob job = merge_bytes(files);
  const std::vector<cli::TracedRank>& ranks = job.communicators[0].ranks;
  const auto off_by = static_cast<int64_t>(ranks[2].shift + kHour - ranks[0].shift);
  EXPECT_LE(std::abs(off_by), 1e9 * job.alignment.error + 2);
  EXPECT_LT(job.alignment.error, 0.01);
  EXPECT_THAT(cli::explain_traces(job),
              AllOf(HasSubstr("the straggler is rank 1."), HasSubstr("align 2 clocks to within")));
}

TEST(TraceCommand, RefusesWhatIsNoTraceAndLosesNothing) {
  const std::string copy = "cp '" + kSampleTraces + "'/* . && echo kept > trace.json && ";
  const auto refuses = [&](const std::string& script, const std::string& message) {
    expect_failure(copy + script + "; status=$?; grep -q kept trace.json && exit $status", 1,
                   message);
  };
  refuses("mkdir empty && tutti trace empty", "holds no traces");
  refuses("tutti trace absent", "cannot read \"absent\"");
  refuses("tutti trace trace.json", "this is not a trace");
  refuses("truncate -s 1100 rank1.* && tutti trace .", "rank1.tutti-trace\": the trace is damaged");
  refuses("printf '\\2' | dd of=rank0.tutti-trace bs=1 seek=8 conv=notrunc && tutti trace .",
          "has version 2");
  refuses("tutti trace . rank0.tutti-trace", "clashes with another");
  refuses("tutti trace . -o rank0.tutti-trace", "End it in .json");
  EXPECT_THAT(shell(copy + "rm rank2.* && tutti trace .").output, HasSubstr("not judged: rank 2"));
}

TEST(TraceCommand, AnyDamageGivesAnErrorOrATimeline) {
  const std::vector<std::string> sound = sample_bytes();
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kRounds = 150;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::string> files = sound;
    std::string& file = files[round % files.size()];
    for (int flips = 0; flips < 2; ++flips) {
      file[random() % (round % 2 == 0 ? 96 : file.size())] = static_cast<char>(random());
    }
    try {
      const cli::TracedJob job = merge_bytes(files);
      EXPECT_THAT(cli::explain_traces(job), HasSubstr("Communicator"));
      EXPECT_TRUE(json::accept(cli::perfetto_json(job)));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

}  // namespace
}  // namespace tutti::test
