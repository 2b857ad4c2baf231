// Whom a timeout names. CTest runs these again across hosts.
#include <thread>
#include <tutti/tutti.hpp>

#include "recovery/faults.hpp"
#include "support/two_machines.hpp"

namespace tutti::test {
namespace {

constexpr double kPatience = 2;

tutti_status sum_ones(tutti_comm* comm, size_t count) {
  Ints ones(count, 1);
  return tutti_all_reduce(comm, ones.data(), ones.data(), count, TUTTI_INT32, TUTTI_SUM, nullptr);
}

TEST(Blame, FallsOnTheRankThatIsLateOrStoppedAmongMany) {
  constexpr int kSize = kSanitized ? 6 : 16;
  for (const bool stops : {false, true}) {
    // On several hosts it passes news on for others.
    const int victim = 2;
    const Sleeper sleeper;
    const Latch joined(kSize);
    const Latch failed(kSize - 1);
    expect_ranks_pass({.size = kSize}, [&](tutti_comm* comm) {
      ASSERT_OK(sum_ones(comm, 50'000));
      ASSERT_OK(tutti_comm_set_timeout(comm, kPatience));
      joined.arrive_and_wait();
      if (tutti_comm_rank(comm) == victim) return stops ? sleeper.stop() : failed.wait();
      if (stops) sleeper.await_stop();
      EXPECT_ERROR(sum_ones(comm, 50'000), TUTTI_ERROR_TIMEOUT, {"waiting for rank 2 in"}, victim);
      failed.arrive_and_wait();
      if (stops) sleeper.wake();
    });
  }
}

TEST(Blame, FallsOnNobodyIfAllRanksAreInTheCall) {
  const Latch failed(3);
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    using program::Builder;
    const Program stuck({.name = "stuck", .kind = TUTTI_BARRIER, .ranks = 3},
                        [](Builder& p) { p.wait_all(0, 1); });
    ASSERT_OK(tutti_barrier(comm, nullptr));
    ASSERT_OK(tutti_comm_set_timeout(comm, kPatience));
    EXPECT_ERROR(
        submit(comm,
               {.struct_size = sizeof(tutti_call), .kind = TUTTI_BARRIER, .program = stuck.get()}),
        TUTTI_ERROR_TIMEOUT, {"no rank is missing"});
    EXPECT_EQ(tutti_last_error_rank(), -1);
    failed.arrive_and_wait();
  });
}

TEST(Blame, FallsOnNobodyIfAnyRankMightHaveSent) {
  const Latch failed(1);
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) != 0) return failed.wait();
    ASSERT_OK(tutti_comm_set_timeout(comm, 0.2));
    Ints value(1);
    EXPECT_ERROR(submit(comm, recv_call(value, TUTTI_ANY_SOURCE, 0)), TUTTI_ERROR_TIMEOUT,
                 {"waiting for ranks 1"});
    EXPECT_EQ(tutti_last_error_rank(), -1);
    failed.count_down();
  });
}

using CongestedLink = OnTwoMachines;

// Messages of another communicator keep half a second's traffic queued in each direction.
TEST_F(CongestedLink, TakesNoBlameFromTheLateRankBehindIt) {
  constexpr const char* kShape =
      "tc qdisc add dev cable root tbf rate 8mbit burst 16k latency 500ms";
  if (run_forked(1, [&](int) { _exit(TwoMachines().run('a', kShape) ? 0 : 1); }).front() !=
      Passed()) {
    GTEST_SKIP() << "needs tc, and a kernel that can shape traffic";
  }
  on_two_machines([&](const TwoMachines& machines) {
    const Latch joined(6);
    const Latch is_slow(1);
    const Latch failed(5);
    expect_ranks_pass(machines.job("aaabbb"), [&](tutti_comm* comm) {
      const int me = tutti_comm_rank(comm);
      tutti_comm* noisy = nullptr;
      ASSERT_OK(tutti_comm_split(comm, 0, me, &noisy));
      ASSERT_OK(sum_ones(comm, 1));
      ASSERT_OK(tutti_comm_set_timeout(comm, 2 * kPatience));
      joined.arrive_and_wait();
      if (me == 0) {
        EXPECT_TRUE(machines.run('a', kShape) && machines.run('b', kShape));
        is_slow.count_down();
      }
      is_slow.wait();
      Ints bulk(8 << 20);
      tutti_request* noise = start(noisy, sum_call(bulk));
      if (me != 5) {
        EXPECT_ERROR(sum_ones(comm, 1), TUTTI_ERROR_TIMEOUT, {"waiting for rank 5 in"}, 5);
        failed.count_down();
      }
      failed.wait();
      EXPECT_OK(tutti_comm_abort(noisy, nullptr));
      EXPECT_NE(finish(noise), TUTTI_OK);
      EXPECT_OK(tutti_comm_destroy(noisy));
    });
  });
}

}  // namespace
}  // namespace tutti::test
