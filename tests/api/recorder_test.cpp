// The flight recorder as a rank sees it. tests/cli looks at it from outside.

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <tutti/recorder.h>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trace_folder.hpp"

namespace tutti::test {
namespace {

std::vector<tutti_trace_event> traced_events(tutti_comm* comm, unsigned types, size_t most = 1000) {
  std::vector<tutti_trace_event> events(most);
  EXPECT_OK(tutti_comm_trace(comm, types, events.data(), &most));
  events.resize(most);
  return events;
}

TEST(Recorder, AlwaysCountsCallsAndBytesButTracesNothingUnasked) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Ints data(10);
    Ints gathered(20);
    ASSERT_OK(submit(comm, sum_call(data)));
    ASSERT_OK(finish(start(comm, sum_call(data))));
    ASSERT_OK(tutti_all_gather(comm, data.data(), gathered.data(), 10, TUTTI_INT32, nullptr));
    ASSERT_OK(
        submit(comm, tutti_comm_rank(comm) == 0 ? send_call(data, 1, 0) : recv_call(data, 0, 0)));
    uint64_t calls = 0;
    uint64_t bytes = 0;
    ASSERT_OK(tutti_comm_totals(comm, &calls, &bytes));
    EXPECT_EQ(calls, 4U);
    EXPECT_EQ(bytes, 40U + 40 + 80 + 40);
    EXPECT_EQ(tutti_comm_is_traced(comm), 0);
    EXPECT_TRUE(traced_events(comm, TUTTI_TRACE_ALL).empty());
    EXPECT_EQ(history(comm).back().start_ns, 0U);

    size_t room = 1;
    EXPECT_ERROR(tutti_comm_trace(comm, 1, nullptr, &room), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_ERROR(tutti_comm_totals(nullptr, &calls, nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
  });
}

TEST(Recorder, TracesPhasesAndWhomACallWaitsFor) {
  const Latch rank_0_waits(1);
  const auto prepare = [](tutti_comm_options&) { setenv("TUTTI_TRACE", "1", 1); };
  expect_ranks_pass({.size = 2, .prepare = prepare}, [&](tutti_comm* comm) {
    Ints data(10, 1);
    if (tutti_comm_rank(comm) == 1) {
      rank_0_waits.wait();
      EXPECT_OK(submit(comm, sum_call(data)));
      return;
    }
    tutti_request* request = start(comm, sum_call(data));
    while (traced_events(comm, TUTTI_TRACE_WAIT).empty()) sched_yield();
    rank_0_waits.count_down();
    ASSERT_OK(finish(request));
    EXPECT_EQ(data, Ints(10, 2));

    std::vector<int> phases;
    uint64_t time = 0;
    for (const tutti_trace_event& event : traced_events(comm, TUTTI_TRACE_ALL)) {
      EXPECT_LE(std::exchange(time, event.time_ns), event.time_ns);
      EXPECT_EQ(std::tuple(event.kind, event.number, event.count),
                std::tuple(TUTTI_ALL_REDUCE, 1U, 10U));
      if (event.type == TUTTI_TRACE_WAIT || event.type == TUTTI_TRACE_RESUME) {
        EXPECT_EQ(event.peer, 1);
      } else {
        phases.push_back(event.type);
      }
    }
    EXPECT_EQ(phases, (std::vector<int>{TUTTI_TRACE_BEGIN, TUTTI_TRACE_AGREED, TUTTI_TRACE_END}));
    EXPECT_EQ(traced_events(comm, TUTTI_TRACE_BEGIN)[0].time_ns, history(comm)[0].start_ns);
    EXPECT_EQ(traced_events(comm, TUTTI_TRACE_ALL, 1)[0].type, TUTTI_TRACE_END);
  });
}

TEST(Recorder, AMismatchQuotesBothSidesLastCollectivesBehindAnyMessages) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    Ints data(5);
    ASSERT_OK(tutti_barrier(comm, nullptr));
    for (int i = 0; i < 8 && rank != 1; ++i) {
      ASSERT_OK(submit(comm, rank == 0 ? recv_call(data, 2, 0) : send_call(data, 0, 0)));
    }
    Ints summed(rank == 2 ? 7 : 6);
    const tutti_status status = submit(comm, sum_call(summed));
    EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, {"Last calls here: barrier #1"}, 2);
    // News of the failure may reach another host ahead of any report from rank 2.
    const bool is_remote = tutti_comm_host(comm, rank) != tutti_comm_host(comm, 2);
    if (rank == 2 || (is_remote && strstr(tutti_last_error(), "On rank") == nullptr)) return;
    EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH,
                 {"On rank 2: barrier #1, send (5 int32, to 0)", "all_reduce #2 (7 int32, sum)"});
  });
}

TEST(Recorder, ATimeoutQuotesTheCallsOfTheRankThatWasAwaited) {
  const Latch timed_out(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    Ints data(3);
    ASSERT_OK(tutti_barrier(comm, nullptr));
    if (tutti_comm_rank(comm) == 1) {
      ASSERT_OK(submit(comm, send_call(data, 0, 0)));
      return timed_out.wait();
    }
    ASSERT_OK(submit(comm, recv_call(data, 1, 0)));
    ASSERT_OK(tutti_comm_set_timeout(comm, 0.5));
    EXPECT_ERROR(submit(comm, sum_call(data)), TUTTI_ERROR_TIMEOUT,
                 {"all_reduce #2 (3 int32, sum)", "On rank 1: barrier #1, send (3 int32, to 0)."});
    timed_out.count_down();
  });
}

TEST(Recorder, ATraceThatCannotBeWrittenFailsTheSetUp) {
  const TraceFolder folder;
  std::ofstream(folder.path() + "/file") << "not a folder";
  expect_all_passed(run_forked(2, [&](int way) {
    setenv("TUTTI_TRACE_DIR", (folder.path() + (way == 0 ? "/file" : "")).c_str(), 1);
    setenv("TUTTI_TRACE_MB", way == 0 ? "1" : "1024", 1);
    const rlimit limit{512 << 20, 512 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    const tutti_unique_id id = new_id();
    const tutti_comm_options options = options_for(id, 0, 1);
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_SYSTEM, {"TUTTI_TRACE_DIR"});
  }));
}

}  // namespace
}  // namespace tutti::test
