// Real ranks on a synthetic machine, and how a host's sleepers are woken.
#include <sched.h>

#include <thread>

#include "base/cores.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"
#include "transport/fabric.hpp"

namespace tutti::test {
namespace {

// Even ranks run on one socket, and odd ranks on the other.
void pin_to_socket(int rank) {
  setenv("HWLOC_SYNTHETIC", "package:2 numa:1 l3:1 core:1 pu:1", 1);
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(rank % 2, &cpus);
  ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

class TwoSockets : public ::testing::Test {
 protected:
  void SetUp() override {
    const cpu_set_t allowed = allowed_cores();
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed)) GTEST_SKIP() << "needs CPUs 0 and 1";
  }
};

TEST_F(TwoSockets, EveryRankLearnsWhereAllRun) {
  const JobKey key = JobKey::random();
  expect_all_passed(run_forked(4, [&](int rank) {
    pin_to_socket(rank);
    const Settings settings{};
    const Fabric fabric({key, rank, 4}, {settings, kTimeout.count(), SIZE_MAX, false, [] {}});
    EXPECT_EQ(fabric.topology().sharing_numa_node(rank), (std::vector{rank % 2, rank % 2 + 2}));
    EXPECT_EQ(fabric.topology().sharing_cache(1), (std::vector{1, 3}));
    EXPECT_TRUE(fabric.topology().has_distant_neighbours());
  }));
}

const Job kTenOnTwoSockets{
    .size = 10, .prepare = [](tutti_comm_options& options) { pin_to_socket(options.rank); }};

TEST_F(TwoSockets, TheTreeGivesTheUsualBits) {
  expect_ranks_pass(kTenOnTwoSockets, [](tutti_comm* comm) {
    ASSERT_OK(tutti_comm_set_algorithm(comm, "tree"));
    uint32_t seed = 0;
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_BROADCAST}) {
      for (const size_t count : {0, 3, kind == TUTTI_BROADCAST ? 600'001 : 70'001}) {
        ASSERT_TRUE(gives_right_result(comm, {.kind = kind, .count = count, .seed = ++seed}));
        EXPECT_STREQ(history(comm).back().algorithm, "tree");
      }
    }
  });
}

TEST_F(TwoSockets, NoRankOfTheTreeSucceedsIfOneLeafDiffers) {
  for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_BROADCAST}) {
    expect_ranks_pass(kTenOnTwoSockets, [&](tutti_comm* comm) {
      ASSERT_OK(tutti_comm_set_algorithm(comm, "tree"));
      const size_t count = tutti_comm_rank(comm) == 9 ? 4 : 3;
      EXPECT_ERROR(Trial(comm, {.kind = kind, .count = count}).run(), TUTTI_ERROR_MISMATCH,
                   {"rank 9 passed 4 elements"}, 9);
    });
  }
}

TEST(Sleepers, AreAllRousedByOneWakeUp) {
  constexpr int kSize = 6;
  const JobKey key = JobKey::random();
  const Latch asleep(kSize - 1);
  const Latch awake(kSize);
  expect_all_passed(run_forked(kSize, [&](int rank) {
    const Settings settings{};
    const Fabric fabric({key, rank, kSize}, {settings, kTimeout.count(), SIZE_MAX, false, [] {}});
    Host& host = fabric.host();
    if (rank == 0) {
      asleep.wait();
      host.wake_awaiting();
    } else {
      host.begin_sleep(0, 0);
      asleep.count_down();
      // A lost wake-up outlasts the test's time limit.
      while (!host.was_woken()) host.wait_for_wake_up(after(2 * kTimeLimit.count()));
      host.end_sleep();
    }
    awake.arrive_and_wait();
    EXPECT_EQ(host.wake_ups(), 1U);
  }));
}

}  // namespace
}  // namespace tutti::test
