// Every way for bytes to travel within a host gives the same bits, and the choice among them shows.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "api/boundary.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

Job job_with(int size, const char* variable, const std::string& value,
             Mode mode = Mode::processes) {
  setenv(variable, value.c_str(), 1);
  return {.size = size, .mode = mode};
}

class Routes : public testing::Test {
  void TearDown() override {
    unsetenv("TUTTI_STAGING");
    unsetenv("TUTTI_SINGLE_COPY");
  }
};

const RecorderState& recorder_state_of(tutti_comm* comm) {
  return comm->communicator->recorder_state();
}

bool may_read_peers(tutti_comm* comm) {
  const int next = (tutti_comm_rank(comm) + 1) % tutti_comm_size(comm);
  const Ints all = gather_all(comm, comm->communicator->fabric().host().reader(next).is_allowed());
  return std::ranges::count(all, 0) == 0;
}

// Each rank sends to the next. The buffers are off alignment, and guarded.
void pass_round(tutti_comm* comm, size_t bytes, bool shared) {
  const int size = tutti_comm_size(comm);
  const int next = (tutti_comm_rank(comm) + 1) % size;
  const int previous = (tutti_comm_rank(comm) + size - 1) % size;
  const GuardedBuffer sent(bytes, shared, 5);
  GuardedBuffer received(bytes, false, 3);
  for (size_t i = 0; i < bytes; ++i) {
    sent.data()[i] = static_cast<std::byte>((i + next) % 251);
    received.expected()[i] = static_cast<std::byte>((i + tutti_comm_rank(comm)) % 251);
  }
  tutti_call send{.struct_size = sizeof send,
                  .kind = TUTTI_SEND,
                  .dtype = TUTTI_UINT8,
                  .in = sent.data(),
                  .out = received.data(),
                  .count = bytes,
                  .peer = next};
  tutti_call receive = send;
  receive.kind = TUTTI_RECV;
  receive.peer = previous;
  const std::array batch{send, receive};
  ASSERT_OK(tutti_submit(comm, batch.data(), batch.size(), nullptr));
  EXPECT_TRUE(received.is_as_expected()) << bytes << " bytes";
}

TEST_F(Routes, EveryForcedStagingMethodShowsAndGivesTheSameBits) {
  setenv("TUTTI_SINGLE_COPY", "0", 1);
  for (size_t method = 0; method < kCopyMethodNames.size(); ++method) {
    expect_ranks_pass(job_with(3, "TUTTI_STAGING", kCopyMethodNames[method]),
                      [&](tutti_comm* comm) {
                        for (const size_t bytes : {2049, 30'001, 300'001})
                          pass_round(comm, bytes, false);
                        EXPECT_EQ(recorder_state_of(comm).staging, method + 1);
                        uint32_t seed = 0;
                        for (const tutti_call_kind kind : kCollectives) {
                          for (const Memory memory : {Memory::ordinary, Memory::shared}) {
                            ++seed;
                            EXPECT_TRUE(gives_right_result(comm, {.kind = kind,
                                                                  .count = 40'001,
                                                                  .memory = memory,
                                                                  .in_place = seed % 3 == 0,
                                                                  .offset = seed % 4,
                                                                  .seed = seed}));
                          }
                        }
                        EXPECT_EQ(recorder_state_of(comm).single_copies, 0U);
                      });
  }
}

TEST_F(Routes, ResultsStayRightWhileTheRanksTryEachWay) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const bool allowed = may_read_peers(comm);
    for (uint32_t seed = 0; seed < 30; ++seed) {
      for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_ALL_GATHER, TUTTI_ALL_TO_ALL}) {
        ASSERT_TRUE(gives_right_result(comm, {.kind = kind, .count = 9000, .seed = seed}));
      }
    }
    EXPECT_NE(recorder_state_of(comm).staging, 0);
    const uint64_t by_collectives = recorder_state_of(comm).single_copies;
    EXPECT_EQ(by_collectives != 0, allowed);
    for (int round = 0; round < 20; ++round) pass_round(comm, 50'000, true);
    EXPECT_GT(recorder_state_of(comm).single_copies, by_collectives);
  });
}

TEST_F(Routes, OutputsTooLargeForTheCacheAreRight) {
  const size_t count = least_uncached_bytes() / sizeof(float) + 3;
  expect_ranks_pass(job_with(2, "TUTTI_SINGLE_COPY", "0"), [&](tutti_comm* comm) {
    EXPECT_TRUE(gives_right_result(comm, {.count = count, .offset = 1}));
    EXPECT_TRUE(gives_right_result(
        comm, {.kind = TUTTI_BROADCAST, .count = count, .memory = Memory::shared}));
    pass_round(comm, least_uncached_bytes() + 1, false);
  });
}

TEST_F(Routes, AForcedSingleCopyIsTakenWhereItIsAllowed) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    expect_ranks_pass(job_with(3, "TUTTI_SINGLE_COPY", "1", mode), [](tutti_comm* comm) {
      const uint64_t each = may_read_peers(comm) ? 1 : 0;
      uint64_t expected = 0;
      for (const bool shared : {false, true}) {
        pass_round(comm, 2'500'001, shared);
        EXPECT_EQ(recorder_state_of(comm).single_copies, expected += shared ? 1 : each);
      }
      for (const tutti_call_kind kind : {TUTTI_ALL_GATHER, TUTTI_ALL_TO_ALL, TUTTI_SCATTER}) {
        EXPECT_TRUE(gives_right_result(comm, {.kind = kind, .count = 20'001, .offset = 1}));
        EXPECT_EQ(recorder_state_of(comm).single_copies, expected += each);
      }
      uint32_t seed = 0;
      for (const tutti_call_kind kind : kCollectives) {
        for (const Memory memory : {Memory::ordinary, Memory::mixed}) {
          ++seed;
          EXPECT_TRUE(gives_right_result(comm, {.kind = kind,
                                                .count = 30'001,
                                                .memory = memory,
                                                .in_place = seed % 3 == 0,
                                                .seed = seed}));
        }
      }
    });
  }
}

TEST_F(Routes, AReadThatIsRefusedLaterFallsBackOnStaging) {
  if (kSanitized) GTEST_SKIP() << "the leak checker has to trace its own process";
  for (const tutti_call_kind first : {TUTTI_ALL_TO_ALL, TUTTI_ALL_GATHER_V, TUTTI_SEND}) {
    Job job = job_with(3, "TUTTI_SINGLE_COPY", "1");
    job.prepare = [](tutti_comm_options&) {
      if (geteuid() == 0) become_nobody();  // root may read any process
      ASSERT_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    };
    expect_ranks_pass(job, [&](tutti_comm* comm) {
      const Case large{.kind = TUTTI_ALL_GATHER, .count = 300'000};
      const bool allowed = may_read_peers(comm);
      EXPECT_TRUE(gives_right_result(comm, large));
      EXPECT_EQ(recorder_state_of(comm).single_copies, allowed ? 1U : 0U);

      if (tutti_comm_rank(comm) == 1) ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
      ASSERT_OK(tutti_barrier(comm, nullptr));
      if (first == TUTTI_SEND) {
        pass_round(comm, 3'000'000, false);
      } else {
        EXPECT_TRUE(gives_right_result(comm, {.kind = first, .count = 300'000, .seed = 1}));
      }
      const uint64_t before = recorder_state_of(comm).single_copies;
      EXPECT_TRUE(gives_right_result(comm, large));
      EXPECT_EQ(recorder_state_of(comm).single_copies, before);
    });
  }
}

TEST_F(Routes, ASharedBufferThatCannotBeMappedIsStaged) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer needs addresses without limit";
  expect_ranks_pass(job_with(2, "TUTTI_SINGLE_COPY", "1"), [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Ints expected = ascending(100'000, 3);
    void* memory = nullptr;
    ASSERT_OK(tutti_alloc(rank == 0 ? 1024 * kMiB : kMiB, &memory));
    std::ranges::copy(expected, static_cast<int32_t*>(memory));
    if (rank == 1) {
      size_t pages = 0;
      std::ifstream("/proc/self/statm") >> pages;
      const rlimit limit{pages * getpagesize() + 400 * kMiB, RLIM_INFINITY};
      ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    }
    // The message is taken in during the barrier, before its receive is posted.
    if (rank == 0) ASSERT_OK(tutti_send(comm, memory, expected.size(), TUTTI_INT32, 1, 0, nullptr));
    ASSERT_OK(tutti_barrier(comm, nullptr));
    Ints received = rank == 0 ? expected : Ints(expected.size());
    if (rank == 1) ASSERT_OK(submit(comm, recv_call(received, 0, 0)));
    EXPECT_TRUE(received == expected);

    Ints both(2 * expected.size());
    ASSERT_OK(tutti_all_gather(comm, memory, both.data(), expected.size(), TUTTI_INT32, nullptr));
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), both.begin()));
    EXPECT_TRUE(std::equal(expected.rbegin(), expected.rend(), both.rbegin()));
    EXPECT_OK(tutti_free(memory));
  });
}

TEST_F(Routes, ASendersBufferIsNotReadOnceItHasGivenUp) {
  const Latch overwritten(1);
  const Latch judged(1);
  expect_ranks_pass(job_with(2, "TUTTI_SINGLE_COPY", "1"), [&](tutti_comm*& comm) {
    Ints data(100'000, 7);
    if (tutti_comm_rank(comm) == 0) {
      tutti_request* request = start(comm, send_call(data, 1, 0));
      tutti_comm_destroy(std::exchange(comm, nullptr));
      EXPECT_ERROR(finish(request), TUTTI_ERROR_ABORTED);
      std::ranges::fill(data, 8);
      overwritten.count_down();
      judged.wait();
    } else {
      overwritten.wait();
      EXPECT_ERROR(submit(comm, recv_call(data, 0, 0)), TUTTI_ERROR_PEER_LOST, {}, 0);
      judged.count_down();
    }
  });
}

TEST_F(Routes, APeerThatKeepsAllCellsHoldsUpNoOther) {
  const Latch accepted(1);
  const Latch delivered(1);
  expect_ranks_pass(job_with(3, "TUTTI_SINGLE_COPY", "0"), [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    Fabric& fabric = const_cast<Fabric&>(comm->communicator->fabric());
    // These ranks drive matchers of their own, so that the test decides who advances when.
    int unfinished = rank == 0 ? 2 : 1;
    Matcher matcher(fabric, Settings::from_environment(), [&](Operation&) { --unfinished; });
    const auto advance_until = [&](const auto& done) {
      while (!done()) matcher.advance() || sched_yield();
    };
    const Ints expected = ascending(1'000'000, 1);
    Ints data = rank == 0 ? expected : Ints(expected.size());
    Operation first{.call = comm->communicator->check(rank == 0 ? send_call(data, 1, 0)
                                                                : recv_call(data, 0, 0))};
    Operation second{.call = comm->communicator->check(send_call(data, 2, 0))};
    matcher.post(first);
    if (rank == 0) {
      matcher.advance();
      accepted.wait();
      advance_until([&] { return !matcher.advance(); });
      matcher.post(second);
    } else if (rank == 1) {
      advance_until([&] { return first.source == 0; });
      accepted.count_down();
      delivered.wait();
    }
    advance_until([&] { return unfinished == 0; });
    if (rank == 2) delivered.count_down();
    EXPECT_TRUE(data == expected);
  });
}

TEST_F(Routes, LargeMessagesHaveTheSameRoomAtAnyNumberOfRanks) {
  const WindowLayout two(2, WindowLayout::kOneHostStaging);
  for (int ranks = 1; ranks <= kMaxHostRanks; ++ranks) {
    const WindowLayout layout(ranks, WindowLayout::kOneHostStaging);
    EXPECT_EQ(layout.cells(), two.cells());
    EXPECT_LE(layout.bytes(), 4 * kMiB);
  }
}

TEST_F(Routes, SmallUnevenCallsSendNoSignalBeyondTheirHeader) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const Window& window = comm->communicator->fabric().host().window(tutti_comm_rank(comm));
    for (const tutti_call_kind kind : {TUTTI_ALL_GATHER_V, TUTTI_REDUCE_SCATTER_V,
                                       TUTTI_ALL_TO_ALL_V, TUTTI_ALL_TO_ALL_MATRIX}) {
      for (const Memory memory : {Memory::ordinary, Memory::shared, Memory::mixed}) {
        for (const size_t count : {40, 4000}) {
          EXPECT_TRUE(gives_right_result(comm, {.kind = kind, .count = count, .memory = memory}));
          uint32_t signals = 0;
          for (const auto& counter :
               window.headers[history(comm).back().sequence % kHalves].counters) {
            signals += counter;
          }
          EXPECT_EQ(signals, count == 40 ? 0U : 1U) << Case{kind, count};
        }
      }
    }
  });
}

}  // namespace
}  // namespace tutti::test
