// Ranks that die, leave, stall or give up.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

#include "support/calls.hpp"
#include "support/latency.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

std::vector<Exit> only_killed(int victim, int size) {
  std::vector<Exit> exits(size);
  exits[victim] = KilledBy(SIGKILL);
  return exits;
}

// Makes the library count `latch` down when it first keeps a rank waiting. For processes only.
std::function<void(tutti_comm_options&)> report_waiting(const Latch& latch, const bool& armed) {
  return [&](tutti_comm_options& options) {
    static std::pair state{&latch, &armed};
    options.interrupted = [](void*) {
      if (*state.second && state.first != nullptr) std::exchange(state.first, {})->count_down();
      return 0;
    };
  };
}

TEST(Death, IsReportedWhateverTheSurvivorsWaitIn) {
  const Latency latency("a death");
  const std::vector<std::function<tutti_status(tutti_comm*)>> waits{
      [](auto* comm) { return tutti_barrier(comm, nullptr); },
      [](auto* comm) { return Trial(comm, {.count = 400'000}).run(); },
      [](auto* comm) { return Trial(comm, {.count = 9000, .memory = Memory::shared}).run(); },
      [](auto* comm) {
        return Trial(comm, {TUTTI_BROADCAST, 1}).run();
      },
      [](auto* comm) { return finish(start(comm, barrier_call())); },
      [](auto* comm) { return tutti_recv(comm, nullptr, 0, TUTTI_INT8, 2, 0, nullptr, nullptr); },
      [](auto* comm) {
        return tutti_recv(comm, nullptr, 0, TUTTI_INT8, TUTTI_ANY_SOURCE, 0, nullptr, nullptr);
      },
      [](auto* comm) { return submit(comm, send_call(Ints(2'000'000), 2, 0)); },
      [](auto* comm) {
        tutti_comm* child = nullptr;
        return tutti_comm_split(comm, 0, 0, &child);
      }};
  for (size_t i = 0; i < waits.size(); ++i) {
    SCOPED_TRACE("wait " + std::to_string(i));
    const Latch all_are_waiting(3);
    bool armed = false;
    const Job job{.size = 4, .limit = kPromptly, .prepare = report_waiting(all_are_waiting, armed)};
    const auto exits = run_ranks(job, [&](tutti_comm* comm) {
      if (tutti_comm_rank(comm) == 2) {
        all_are_waiting.wait();
        latency.cause();
        std::raise(SIGKILL);
      }
      armed = true;
      EXPECT_ERROR(waits[i](comm), TUTTI_ERROR_PEER_LOST, {"rank 2"}, 2);
      latency.effect();
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 2"}, 2);
    });
    EXPECT_EQ(exits, only_killed(2, 4));
  }
}

TEST(Death, IsNotHiddenByAForkedChild) {
  const Latency latency("the death of a rank that has a child");
  const Latch joined(3);
  const auto exits = run_ranks({.size = 3, .limit = kPromptly}, [&](tutti_comm* comm) {
    joined.arrive_and_wait();
    if (tutti_comm_rank(comm) == 0) {
      if (fork() == 0) {
        alarm(static_cast<unsigned>(kTimeLimit.count()));
        while (true) pause();
      }
      latency.cause();
      std::raise(SIGKILL);
    }
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 0"}, 0);
    latency.effect();
  });
  EXPECT_EQ(exits, only_killed(0, 3));
}

void die_after(std::chrono::nanoseconds delay) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  const itimerspec when{.it_value = {.tv_nsec = delay.count()}};
  ASSERT_EQ(timer_settime(timer, 0, &when, nullptr), 0);
}

// Shared memory that has a name would outlive a killed job.
void expect_only_nameless_shared_memory() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") != std::string::npos) EXPECT_TRUE(line.ends_with("(deleted)")) << line;
  }
}

TEST(Death, AtAnyMomentGivesNoWrongResultAndLeavesNothingBehind) {
  std::string directory = ::testing::TempDir() + "tutti-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  const tutti_unique_id id = new_id();  // for all rounds: a killed job must not hold on to it
  std::mt19937 random(1);

  for (int round = 0; round < (kSanitized ? 12 : 36); ++round) {
    const int victim = round % 3;
    const std::chrono::microseconds delay(1 + random() % (500U << round % 8));
    const auto exits = run_forked(
        3,
        [&](int rank) {
          ASSERT_EQ(chdir(directory.c_str()), 0);
          for (const char* name : {"TMPDIR", "XDG_RUNTIME_DIR", "HOME"}) {
            setenv(name, directory.c_str(), 1);
          }
          if (rank == victim) die_after(delay);
          tutti_comm_options options = options_for(id, rank, 3);
          options.setup_timeout = 0.3;  // a rank that dies before it is seen can only time out
          tutti_comm* comm = nullptr;
          tutti_status status = tutti_comm_init_with(&options, &comm);
          if (status == TUTTI_OK) expect_only_nameless_shared_memory();

          for (uint32_t i = 0; status == TUTTI_OK; ++i) {
            const Trial trial(comm, {.kind = kCollectives.at(i % kCollectives.size()),
                                     .count = size_t{7} << i % 5 * 4,
                                     .dtype = TUTTI_UINT8,
                                     .memory = static_cast<Memory>(i % 7 % 3),
                                     .seed = i});
            status = trial.run();
            if (status == TUTTI_OK) ASSERT_TRUE(trial.verify());
          }
          if (rank == victim) pause();
          if (comm != nullptr) {
            EXPECT_ERROR(status, TUTTI_ERROR_PEER_LOST, {}, victim);
          } else if (status != TUTTI_ERROR_TIMEOUT) {
            EXPECT_ERROR(status, TUTTI_ERROR_PEER_LOST);
          }
          EXPECT_OK(tutti_comm_destroy(comm));
        },
        kPromptly);
    EXPECT_EQ(exits, only_killed(victim, 3)) << "after " << delay.count() << " microseconds";
  }
  EXPECT_EQ(std::filesystem::remove_all(directory), 1U);
}

TEST(Leaving, TooEarlyIsReported) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    expect_ranks_pass({.size = 3, .mode = mode, .limit = kPromptly}, [](tutti_comm* comm) {
      expect_usable(comm);
      if (tutti_comm_rank(comm) == 1) return;
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 1"}, 1);
    });
  }
}

TEST(Leaving, AfterTheLastCollectiveDisturbsNobody) {
  for (int round = 0; round < 8; ++round) {
    const Latch exchanged(2);
    expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
      const int rank = tutti_comm_rank(comm);
      const Ints farewell{7};
      if (rank == 0) ASSERT_OK(submit(comm, send_call(farewell, 1, 1)));
      EXPECT_TRUE(gives_right_result(comm, {.kind = TUTTI_BROADCAST,
                                            .count = 200'000,
                                            .memory = static_cast<Memory>(round / 2 % 2)}));
      if (rank == 0) {
        if (round % 2 == 0) std::exit(0);
        return;
      }
      // Long enough for rank 0 to be gone, and for the library to look.
      Ints message(1);
      tutti_request* request = start(comm, recv_call(message, 3 - rank, 0));
      int done = 0;
      if (rank == 1) EXPECT_OK(tutti_request_test(request, 0.1, &done));
      if (rank == 2) EXPECT_OK(tutti_request_wait(request));
      EXPECT_OK(submit(comm, send_call({rank}, 3 - rank, 0)));
      EXPECT_OK(finish(request));
      EXPECT_EQ(message[0], 3 - rank);
      exchanged.arrive_and_wait();  // a failure ends calls that are still under way
      if (rank == 1) {
        EXPECT_OK(submit(comm, recv_call(message, 0, 1)));
        EXPECT_EQ(message, farewell);
        EXPECT_ERROR(submit(comm, recv_call(message, 0, 1)), TUTTI_ERROR_PEER_LOST, {}, 0);
      }
    });
  }
}

TEST(Leaving, WithoutDestroyIsCleanEvenWithARequestUnderWay) {
  expect_ranks_pass({.size = 3, .limit = kPromptly}, [](tutti_comm* comm) {
    Ints never(1);
    tutti_request* request = start(comm, recv_call(never, tutti_comm_rank(comm), 0));
    EXPECT_OK(tutti_request_free(request));
    EXPECT_OK(finish(start(comm, barrier_call())));
    std::exit(0);
  });
}

TEST(StuckRank, IsNamedWithTheCallByTheTimeout) {
  const Latch others_are_done(3);
  const auto prepare = [](tutti_comm_options& options) { options.name = "grads"; };
  const Job job{.size = 4, .limit = kPromptly, .prepare = prepare};
  expect_ranks_pass(job, [&](tutti_comm*& comm) {
    for (int i = 0; i < 16; ++i) ASSERT_OK(tutti_barrier(comm, nullptr));
    Ints data(100'000);
    if (tutti_comm_rank(comm) == 2) {
      others_are_done.wait();
      EXPECT_NE(submit(comm, sum_call(data)), TUTTI_OK);
      return;
    }
    ASSERT_OK(tutti_comm_set_timeout(comm, 0.5));
    EXPECT_ERROR(submit(comm, sum_call(data)), TUTTI_ERROR_TIMEOUT,
                 {"rank 2", "all_reduce #17", "grads", "Last calls", "barrier #16"}, 2);
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    others_are_done.count_down();
  });
}

TEST(StuckRank, FrozenInsideACallIsNamed) {
  const Shared<std::atomic<pid_t>> victim;
  const Latch frozen(1);
  const Latch survivors_are_done(2);
  const auto prepare = [&](tutti_comm_options& options) {
    if (options.rank != 1) return;
    static std::pair state{&*victim, &frozen};
    options.interrupted = [](void*) {
      if (*state.first == 0) return 0;
      state.second->count_down();
      while (true) pause();
    };
  };
  const Job job{.size = 3, .limit = kPromptly, .prepare = prepare};
  const auto exits = run_ranks(job, [&](tutti_comm* comm) {
    // Too large for rank 1 to have done its part before the others begin.
    Ints data(2'000'000);
    if (tutti_comm_rank(comm) == 1) {
      *victim = getpid();
    } else {
      frozen.wait();
      ASSERT_OK(tutti_comm_set_timeout(comm, 0.5));
    }
    EXPECT_ERROR(submit(comm, sum_call(data)), TUTTI_ERROR_TIMEOUT, {"rank 1", "all_reduce #1"}, 1);
    survivors_are_done.arrive_and_wait();
    kill(*victim, SIGKILL);
  });
  EXPECT_EQ(exits, only_killed(1, 3));
}

TEST(Timeout, ComesFromTheEnvironmentAndIsInherited) {
  const Latch timed_out(1);
  const auto prepare = [](tutti_comm_options& options) {
    setenv("TUTTI_TIMEOUT", options.rank == 0 ? "0.5" : "60", 1);
    options.timeout = 0;
    options.setup_timeout = kTimeout.count();
  };
  expect_ranks_pass({.size = 2, .limit = kPromptly, .prepare = prepare}, [&](tutti_comm* comm) {
    const std::array members{0, 1};
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_subgroup(comm, members.data(), 2, &child));
    if (tutti_comm_rank(comm) == 0) {
      EXPECT_ERROR(finish(start(child, barrier_call())), TUTTI_ERROR_TIMEOUT, {"barrier #1"}, 1);
      timed_out.count_down();
    }
    timed_out.wait();
    EXPECT_OK(tutti_comm_destroy(child));
  });
}

TEST(Timeout, OfAReceiveRunsOnlyWhileSomeoneWaits) {
  const Latch timed_out(1);
  expect_ranks_pass({.size = 2, .limit = kPromptly}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 1) return timed_out.wait();
    ASSERT_OK(tutti_comm_set_timeout(comm, 0.1));
    Ints data(1);
    tutti_request* request = start(comm, recv_call(data, 1, 0));
    std::this_thread::sleep_for(Seconds(0.4));
    EXPECT_OK(tutti_comm_status(comm));
    EXPECT_ERROR(finish(request), TUTTI_ERROR_TIMEOUT, {"rank 1", "recv"}, 1);
    timed_out.count_down();
  });
}

TEST(Timeout, SparesABatchWhoseMessagesKeepArriving) {
  constexpr int kMessages = 15;
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    std::vector<Ints> data(kMessages, Ints(1));
    if (tutti_comm_rank(comm) == 1) {
      for (const Ints& message : data) {
        std::this_thread::sleep_for(Seconds(0.1));
        ASSERT_OK(submit(comm, send_call(message, 0, 0)));
      }
      return;
    }
    std::vector<tutti_call> batch;
    batch.reserve(data.size());
    for (Ints& message : data) batch.push_back(recv_call(message, 1, 0));
    ASSERT_OK(tutti_comm_set_timeout(comm, 1.2));
    EXPECT_OK(tutti_submit(comm, batch.data(), batch.size(), nullptr));
  });
}

TEST(Abort, FromAnotherThreadFailsEveryRankWithItsReason) {
  const Latency latency("an abort");
  const Latch all_are_waiting(3);
  const Latch all_have_failed(3);
  bool armed = false;
  const Job job{.size = 4, .limit = kPromptly, .prepare = report_waiting(all_are_waiting, armed)};
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    std::jthread watchdog;
    if (rank == 1) {
      watchdog = std::jthread([&] {
        all_are_waiting.wait();
        latency.cause();
        EXPECT_OK(tutti_comm_abort(comm, "loss is {NaN} %s"));
      });
    }
    if (rank != 3) {
      Ints data(1);
      armed = true;
      EXPECT_ERROR(submit(comm, rank == 2 ? recv_call(data, 3, 0) : sum_call(data)),
                   TUTTI_ERROR_ABORTED, {"rank 1", "loss is {NaN} %s"}, 1);
      latency.effect();
      all_have_failed.count_down();
    }
    all_have_failed.wait();
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_ABORTED, {"loss is"});
    EXPECT_ERROR(tutti_comm_status(comm), TUTTI_ERROR_ABORTED);
  });
}

TEST(Abort, ByDestroyFailsUnfinishedRequestsAndWaitsForNobody) {
  const Latch destroyed(1);
  expect_ranks_pass({.size = 2, .limit = kPromptly}, [&](tutti_comm*& comm) {
    if (tutti_comm_rank(comm) == 1) return destroyed.wait();
    Ints sum(1000);
    Ints message(1);
    const Ints large(2'000'000);
    const std::array requests{start(comm, sum_call(sum)), start(comm, barrier_call()),
                              start(comm, recv_call(message, 1, 0)),
                              start(comm, send_call(large, 1, 0))};
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    for (tutti_request* request : requests) EXPECT_ERROR(finish(request), TUTTI_ERROR_ABORTED);
    destroyed.count_down();
  });
}

TEST(Interrupt, IsAskedOnTheWaitingThreadAndEndsTheCommunicator) {
  for (const bool by_request : {false, true}) {
    const Latch interrupted(1);
    int asks_left = -1;
    const auto prepare = [&](tutti_comm_options& options) {
      options.interrupted_context = &asks_left;
      options.interrupted = [](void* context) {
        EXPECT_EQ(gettid(), getpid());
        return --*static_cast<int*>(context) == 0 ? 1 : 0;
      };
    };
    expect_ranks_pass({.size = 2, .limit = kPromptly, .prepare = prepare}, [&](tutti_comm* comm) {
      if (tutti_comm_rank(comm) == 0) {
        asks_left = 3;
        EXPECT_ERROR(
            by_request ? finish(start(comm, barrier_call())) : submit(comm, barrier_call()),
            TUTTI_ERROR_INTERRUPTED);
        EXPECT_ERROR(tutti_comm_status(comm), TUTTI_ERROR_INTERRUPTED);
        interrupted.count_down();
      }
      interrupted.wait();
      Ints data(1);
      EXPECT_NE(submit(comm, recv_call(data, 0, 0)), TUTTI_OK);
    });
  }
}

}  // namespace
}  // namespace tutti::test
