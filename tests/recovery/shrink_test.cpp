// Shrinking, between real processes. CTest runs these again across hosts, on each transport.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <tutti/tutti.hpp>

#include "recovery/faults.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

// A rank that runs must not be taken for silent, even on a busy machine.
constexpr double kSilence = 1.5;

std::vector<Exit> all_passed_but(const Ints& killed, int size) {
  std::vector<Exit> exits(size);
  for (const int rank : killed) exits[rank] = KilledBy(SIGKILL);
  return exits;
}

void expect_group(tutti_comm* comm, int old_rank, const Ints& members) {
  ASSERT_EQ(parent_ranks(comm), members);
  EXPECT_EQ(gather_all(comm, old_rank), members);
  EXPECT_TRUE(gives_right_result(comm, {.count = 50'001}));
}

// Calls `act` whenever the library asks whether the caller has been interrupted.
std::function<void(tutti_comm_options&)> while_waiting(std::function<bool()>& act) {
  return [&](tutti_comm_options& options) {
    options.interrupted_context = &act;
    options.interrupted = [](void* context) {
      const auto& function = *static_cast<std::function<bool()>*>(context);
      return function && function() ? 1 : 0;
    };
  };
}

TEST(Shrink, GoesOnAfterEachDeathDownToOneRank) {
  const Ints victims{0, 3, 1};
  const std::array<Latch, 3> in_step{Latch(4), Latch(3), Latch(2)};
  const auto exits = run_ranks({.size = 4}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    Ints living{0, 1, 2, 3};
    for (size_t round = 0; round < victims.size(); ++round) {
      in_step[round].arrive_and_wait();
      if (me == victims[round]) std::raise(SIGKILL);
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST);
      ASSERT_OK(replace_by_shrink(comm, {.flags = TUTTI_SHRINK_WITHOUT_MAJORITY}));
      std::erase(living, victims[round]);
      EXPECT_EQ(gather_all(comm, me), living);
    }
  });
  EXPECT_EQ(exits, all_passed_but(victims, 4));
}

TEST(Shrink, WorksIfOnlySomeRanksHadChangedTheAlgorithm) {
  expect_ranks_pass({.size = 3}, [](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    EXPECT_OK(tutti_comm_set_algorithm(comm, me == 0 ? "two_shot" : "one_shot"));
    ASSERT_OK(replace_by_shrink(comm));
    expect_group(comm, me, {0, 1, 2});
  });
}

TEST(ShrinkOnOneHost, NeedsNoMajorityAgainstTheDead) {
  const Latch joined(6);
  const auto exits = run_ranks({.size = 6, .limit = kPromptly}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (me < 4) std::raise(SIGKILL);
    ASSERT_OK(replace_by_shrink(comm));
    expect_group(comm, me, {4, 5});
  });
  EXPECT_EQ(exits, all_passed_but({0, 1, 2, 3}, 6));
}

TEST(Shrink, NeedsNoMajorityAgainstExcludedRanksThatHearOfIt) {
  const Latch shrunk(1);
  const Ints others{0, 1, 2, 3};
  expect_ranks_pass({.size = 5, .limit = kPromptly}, [&](tutti_comm*& comm) {
    if (tutti_comm_rank(comm) != 4) {
      shrunk.wait();
      EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED, {"gone on without"});
      return;
    }
    ASSERT_OK(replace_by_shrink(comm, {.exclude = others.data(), .exclude_count = 4}));
    shrunk.count_down();
    expect_group(comm, 4, {4});
  });
}

// On hosts of their own, ranks 3 and 4 have links to none but these and each other.
TEST(Shrink, ReachesRanksWhoseNeighboursAreAllStopped) {
  const std::array<Sleeper, 3> sleepers;
  const Ints stopped{1, 2, 5};
  const Latch joined(7);
  const Latch shrunk(4);
  expect_ranks_pass({.size = 7}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (const auto place = std::ranges::find(stopped, me); place != stopped.end()) {
      return sleepers[place - stopped.begin()].stop();
    }
    for (const Sleeper& sleeper : sleepers) sleeper.await_stop();
    ASSERT_OK(replace_by_shrink(comm, {.timeout = 2 * kSilence}));
    expect_group(comm, me, {0, 3, 4, 6});
    shrunk.arrive_and_wait();
    for (const Sleeper& sleeper : sleepers) sleeper.wake();
  });
}

// The second victim leads the set-up, or its host, or neither. It dies at each of its waits in
// turn.
TEST(Shrink, SurvivesAnotherDeathAtEachStep) {
  for (const int victim : {0, 2, 3}) {
    for (int step = 0; step < 8; step += kSanitized ? 3 : 1) {
      SCOPED_TRACE(::testing::Message() << "rank " << victim << " dies at step " << step);
      const Latch joined(5);
      const Shared<std::array<std::atomic<size_t>, 5>> first_sizes;
      std::function<bool()> act;
      const Job job{.size = 5, .limit = 3 * kPromptly, .prepare = while_waiting(act)};
      const auto exits = run_ranks(job, [&](tutti_comm*& comm) {
        const int me = tutti_comm_rank(comm);
        joined.arrive_and_wait();
        if (me == 4) std::raise(SIGKILL);
        // Waits count from the first new descriptor, so that most of them are set-up's.
        const size_t sockets = count_entries("/proc/self/fd");
        int waits = 0;
        act = [&] {
          const bool counts = step == 0 || count_entries("/proc/self/fd") > sockets;
          if (me == victim && counts && waits++ == step) std::raise(SIGKILL);
          return false;
        };
        ASSERT_OK(replace_by_shrink(comm));
        if (me == victim) std::raise(SIGKILL);
        (*first_sizes)[me] = parent_ranks(comm).size();
        // It died so late that it is a member, as if it had died just afterwards.
        if (tutti_comm_size(comm) == 4) ASSERT_OK(replace_by_shrink(comm));
        Ints living{0, 1, 2, 3};
        std::erase(living, victim);
        expect_group(comm, me, living);
        for (const int other : living) EXPECT_EQ((*first_sizes)[other], (*first_sizes)[me]);
      });
      ASSERT_EQ(exits, all_passed_but({victim, 4}, 5));
    }
  }
}

TEST(Shrink, LeavesOutAStoppedRankAndTellsItSo) {
  const Sleeper sleeper;
  const Latch joined(4);
  const Latch told(1);
  expect_ranks_pass({.size = 4}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (me == 0) {
      sleeper.stop();
      EXPECT_NE(tutti_barrier(comm, nullptr), TUTTI_OK);
      EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED, {"gone on without rank 0"}, 0);
      return told.count_down();
    }
    sleeper.await_stop();
    ASSERT_OK(replace_by_shrink(comm, {.timeout = kSilence}));
    expect_group(comm, me, {1, 2, 3});
    if (me == 1) sleeper.wake();
    for (bool over = false; !over && !::testing::Test::HasFailure();) {
      over = gather_all(comm, told.is_open() ? 1 : 0) == Ints(3, 1);
    }
    expect_group(comm, me, {1, 2, 3});
  });
}

TEST(Shrink, TellsARankThatWakesAfterAllOthersHaveEnded) {
  const Sleeper sleeper;
  const Latch joined(3);
  const Latch ended(2);
  expect_ranks_pass({.size = 3}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (me == 2) {
      sleeper.stop();
      EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED);
      return;
    }
    sleeper.await_stop();
    const int stopped = 2;
    ASSERT_OK(replace_by_shrink(comm, {.exclude = &stopped, .exclude_count = 1}));
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    ended.arrive_and_wait();
    sleeper.wake();
  });
}

TEST(Shrink, LeavesOutARankThatStopsDuringIt) {
  const Sleeper sleeper;
  const Latch joined(4);
  std::function<bool()> act;
  expect_ranks_pass({.size = 4, .prepare = while_waiting(act)}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (me == 0) {
      // On one host its first new socket is the one at which it leads the set-up.
      const size_t before = count_entries("/proc/self/fd", "socket");
      act = [&, stopped = false]() mutable {
        if (!stopped && count_entries("/proc/self/fd", "socket") > before) {
          stopped = true;
          sleeper.stop();
        }
        return false;
      };
      EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED);
      return;
    }
    ASSERT_OK(replace_by_shrink(comm, {.timeout = kSilence}));
    expect_group(comm, me, {1, 2, 3});
    sleeper.wake();
  });
}

TEST(Shrink, OutlivesTheExcludedRanksAndTheParent) {
  const Shared<std::array<std::atomic<pid_t>, 5>> pids;
  const Latch shrunk(3);
  const Ints excluded{0, 3};
  const auto exits = run_ranks({.size = 5, .limit = 3 * kPromptly}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    (*pids)[me] = getpid();
    ASSERT_OK(tutti_barrier(comm, nullptr));
    if (me == 0 || me == 3) {
      shrunk.wait();
      if (me == 0) std::raise(SIGKILL);
      EXPECT_OK(tutti_comm_abort(comm, "too late"));
      std::exit(0);
    }
    ASSERT_OK(replace_by_shrink(comm, {.exclude = excluded.data(), .exclude_count = 2}));
    shrunk.count_down();
    for (const int rank : excluded) await_state((*pids)[rank], "Z");
    expect_group(comm, me, {1, 2, 4});
    EXPECT_OK(tutti_comm_status(comm));
  });
  EXPECT_EQ(exits, all_passed_but({0}, 5));
}

TEST(Shrink, WithAbortFetchesTheOthersOutOfTheirCalls) {
  const Latch joined(3);
  expect_ranks_pass({.size = 3, .mode = Mode::threads, .limit = kPromptly}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    joined.arrive_and_wait();
    if (me != 1) EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_ABORTED, {"shrink"}, 1);
    ASSERT_OK(replace_by_shrink(comm, {.flags = TUTTI_SHRINK_ABORT}));
    expect_group(comm, me, {0, 1, 2});
  });
}

TEST(Shrink, LetsARankExcludeItselfAndLeavesAHealthyParentUsable) {
  expect_ranks_pass({.size = 3, .mode = Mode::threads, .limit = kPromptly}, [](tutti_comm*& raw) {
    const Comm parent(std::exchange(raw, nullptr));
    const int me = parent.rank();
    const Comm child = me == 1 ? parent.shrink(Ints{1}) : parent.shrink();
    EXPECT_EQ(static_cast<bool>(child), me != 1);
    if (child) expect_group(child.get(), me, {0, 2});
    expect_usable(parent.get());
    EXPECT_EQ(parent.parent_rank(0), -1);
    EXPECT_EQ(parent_ranks(parent.split(0, -me).get()), (Ints{2, 1, 0}));
    expect_usable(parent.get());
  });
}

TEST(Shrink, GoesOnWithoutARankThatIsInterruptedInIt) {
  const Latch has_given_up(1);
  const Latch shrunk(2);
  std::function<bool()> act;
  const Job job{.size = 3, .limit = kPromptly, .prepare = while_waiting(act)};
  expect_ranks_pass(job, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    if (me == 1) {
      act = [] { return true; };
      tutti_comm* child = nullptr;
      EXPECT_ERROR(tutti_comm_shrink(comm, nullptr, &child), TUTTI_ERROR_INTERRUPTED, {}, 1);
      has_given_up.count_down();
      return shrunk.wait();
    }
    has_given_up.wait();
    ASSERT_OK(replace_by_shrink(comm));
    shrunk.count_down();
    expect_group(comm, me, {0, 2});
  });
}

// Between hosts it has no link yet to some of the others, and can neither make nor take one.
TEST(Shrink, TellsARankThatItIsOutOfDescriptorsAndGoesOnWithoutIt) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers need descriptors themselves";
  const Latch ready(6);
  const Latch shrunk(5);
  expect_ranks_pass({.size = 6, .limit = kPromptly}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    if (me != 5) {
      ready.arrive_and_wait();
      ASSERT_OK(replace_by_shrink(comm));
      shrunk.count_down();
      return expect_group(comm, me, {0, 1, 2, 3, 4});
    }
    const rlimit few{128, 128};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    Ints hoard;
    for (int fd = 0; (fd = dup(STDERR_FILENO)) >= 0;) hoard.push_back(fd);
    ready.arrive_and_wait();
    tutti_comm* child = nullptr;
    EXPECT_ERROR(tutti_comm_shrink(comm, nullptr, &child), TUTTI_ERROR_RESOURCES, {"ulimit -n"});
    shrunk.wait();
    for (const int fd : hoard) close(fd);
  });
}

TEST(Shrink, RefusesBadArgumentsAndLosesNothing) {
  expect_ranks_pass({.size = 2, .limit = kPromptly}, [](tutti_comm* comm) {
    tutti_comm* child = nullptr;
    const auto expect_refused = [&](tutti_shrink_options options, const char* phrase) {
      options.struct_size = sizeof options;
      EXPECT_ERROR(tutti_comm_shrink(comm, &options, &child), TUTTI_ERROR_INVALID_ARGUMENT,
                   {phrase});
    };
    const int no_rank = 2;
    expect_refused({.exclude = &no_rank, .exclude_count = 1}, "between 0 and 1");
    expect_refused({.exclude_count = 1}, "null");
    expect_refused({.exclude_count = -1}, "exclude_count");
    expect_refused({.flags = 4}, "flags");
    expect_refused({.timeout = -1}, "timeout");
    EXPECT_ERROR(tutti_comm_shrink(nullptr, nullptr, &child), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_ERROR(tutti_comm_shrink(comm, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT);

    ASSERT_OK(tutti_comm_shrink(comm, nullptr, &child));
    EXPECT_EQ(tutti_comm_parent_rank(child, 2), -1);
    expect_usable(child);
    EXPECT_OK(tutti_comm_destroy(child));
    expect_refused({}, "shrunk before");
  });
}

TEST(Interrupt, ReachesAProgramThatWaitsForAStoppedRanksMemory) {
  static std::array<uint64_t, 2> words{};  // at one address on both ranks
  const auto address = reinterpret_cast<uintptr_t>(words.data());
  const Sleeper sleeper;
  std::function<bool()> act;
  const Job job{.size = 2, .limit = kPromptly, .prepare = while_waiting(act)};
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    ASSERT_OK(tutti_register(words.data(), sizeof words));
    if (tutti_comm_rank(comm) == 0) return sleeper.stop();
    using program::Builder;
    const Program fetch(
        {.name = "fetch", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1}, [&](Builder& p) {
          p.copy(Builder::memory(1, address), Builder::memory(0, address), sizeof words);
        });
    sleeper.await_stop();
    act = [] { return true; };
    EXPECT_ERROR(
        submit(comm,
               {.struct_size = sizeof(tutti_call), .kind = TUTTI_KERNEL, .program = fetch.get()}),
        TUTTI_ERROR_INTERRUPTED, {}, 1);
    sleeper.wake();
  });
}

TEST(LongerTimeout, OfAWaitCoversAStoppedRanksMemory) {
  static std::array<uint64_t, 2> words{};  // at one address on both ranks
  const auto address = reinterpret_cast<uintptr_t>(words.data());
  const Sleeper sleeper;
  const Latch fetched(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    ASSERT_OK(tutti_register(words.data(), sizeof words));
    if (tutti_comm_rank(comm) == 0) {
      words = {1, 2};
      sleeper.stop();
      return fetched.wait();
    }
    using program::Builder;
    const Program fetch(
        {.name = "fetch", .kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 1}, [&](Builder& p) {
          p.copy(Builder::memory(1, address), Builder::memory(0, address), sizeof words);
        });
    sleeper.await_stop();
    ASSERT_OK(tutti_comm_set_timeout(comm, 0.2));
    tutti_request* request = start(
        comm, {.struct_size = sizeof(tutti_call), .kind = TUTTI_KERNEL, .program = fetch.get()});
    const std::jthread later([&] {
      std::this_thread::sleep_for(Seconds(0.8));
      sleeper.wake();
    });
    int done = 0;
    EXPECT_OK(tutti_request_test(request, kTimeout.count(), &done));
    EXPECT_EQ(words, (std::array<uint64_t, 2>{1, 2}));
    EXPECT_OK(tutti_request_free(request));
    fetched.count_down();
  });
}

// Rank 0 is stopped inside a zero-copy call. It wakes with a chunk of everyone's output to write.
TEST(ShrinkOnOneHost, KeepsAWakingRankOutOfSharedBuffers) {
  constexpr size_t kCount = 1 << 20;
  const Sleeper sleeper;
  const Latch told(1);
  const Latch refilled(2);
  expect_ranks_pass({.size = 3}, [&](tutti_comm*& comm) {
    const int me = tutti_comm_rank(comm);
    const SharedArray<int32_t> in(kCount);
    const SharedArray<int32_t> out(kCount);
    const auto sum = [&] {
      return tutti_all_reduce(comm, in.data(), out.data(), kCount, TUTTI_INT32, TUTTI_SUM, nullptr);
    };
    if (me == 0) {
      // Its first read of this page, in the middle of a chunk of its share, is where it stops.
      static const Sleeper* const stopper = &sleeper;
      static void* const page =
          reinterpret_cast<std::byte*>(in.data() + kCount / 4) + getpagesize();
      std::signal(SIGSEGV, [](int) {
        stopper->stop();
        mprotect(page, getpagesize(), PROT_READ | PROT_WRITE);
      });
      ASSERT_EQ(mprotect(page, getpagesize(), PROT_NONE), 0);
      EXPECT_NE(sum(), TUTTI_OK);
      EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED);
      return told.count_down();
    }
    const tutti_call call{.struct_size = sizeof call,
                          .dtype = TUTTI_INT32,
                          .in = in.data(),
                          .out = out.data(),
                          .count = kCount};
    tutti_request* request = start(comm, call);
    sleeper.await_stop();
    EXPECT_OK(tutti_comm_abort(comm, nullptr));
    EXPECT_NE(finish(request), TUTTI_OK);
    const int stopped = 0;
    ASSERT_OK(replace_by_shrink(comm, {.exclude = &stopped, .exclude_count = 1}));

    std::ranges::fill(in, me);
    ASSERT_OK(sum());
    std::ranges::fill(in, 100);
    refilled.arrive_and_wait();
    sleeper.wake();
    told.wait();
    EXPECT_EQ(std::ranges::count(out, 3), kCount);
  });
}

}  // namespace
}  // namespace tutti::test
