// Shrinking between two network namespaces, whose link is cut and mended.
#include <thread>

#include "recovery/faults.hpp"
#include "support/trial.hpp"
#include "support/two_machines.hpp"

namespace tutti::test {
namespace {

constexpr double kCutOffAfter = 1.5;

class Partition : public OnTwoMachines {
 protected:
  enum class Twist : uint8_t { none, excluding_the_other_side, resets };

  static void expect_winners(const std::string& letters, const Ints& winners,
                             Twist twist = Twist::none) {
    on_two_machines([&](const TwoMachines& machines) {
      const Latch joined(static_cast<int>(letters.size()));
      const Latch is_cut(1);
      expect_ranks_pass(machines.job(letters), [&](tutti_comm*& comm) {
        const int me = tutti_comm_rank(comm);
        joined.arrive_and_wait();
        if (me == 0) {
          EXPECT_TRUE(twist == Twist::resets ? machines.reject() : machines.cut());
          is_cut.count_down();
        }
        is_cut.wait();
        Ints excluded;
        for (int rank = 0; twist == Twist::excluding_the_other_side && rank < std::ssize(letters);
             ++rank) {
          if (letters[rank] != letters[me]) excluded.push_back(rank);
        }
        const tutti_status status =
            replace_by_shrink(comm, {.exclude = excluded.data(),
                                     .exclude_count = static_cast<int>(excluded.size()),
                                     .timeout = kCutOffAfter});
        if (std::ranges::count(winners, me) == 0) {
          EXPECT_ERROR(status, TUTTI_ERROR_EXCLUDED,
                       {"cut off from", "TUTTI_SHRINK_WITHOUT_MAJORITY"});
          return;
        }
        ASSERT_OK(status);
        EXPECT_EQ(gather_all(comm, me), winners);
      });
    });
  }
};

TEST_F(Partition, LetsOnlyTheMajorityGoOn) { expect_winners("aabbb", {2, 3, 4}); }

TEST_F(Partition, IntoHalvesLetsTheLowestRanksGoOn) { expect_winners("abab", {0, 2}); }

TEST_F(Partition, GivesNoSideAMajorityByExcludingTheOther) {
  expect_winners("aabbb", {2, 3, 4}, Twist::excluding_the_other_side);
}

TEST_F(Partition, ByAFirewallThatResetsIsNotTakenForDeaths) {
  if (run_forked(1, [](int) { _exit(TwoMachines().reject() ? 0 : 1); }).front() != Passed()) {
    GTEST_SKIP() << "needs nft, and a kernel that can reject packets";
  }
  expect_winners("aabbb", {2, 3, 4}, Twist::resets);
}

// The winners have destroyed the parent by then. Its closed ports would look like their deaths.
TEST_F(Partition, ThatHealsMakesNoSecondJob) {
  for (const bool winners_exit : {false, true}) {
    on_two_machines([&](const TwoMachines& machines) {
      const Latch joined(3);
      const Latch is_cut(1);
      const Latch told(1);
      const Latch shrunk(2);
      const Shared<std::array<std::atomic<pid_t>, 2>> winners;
      expect_ranks_pass(machines.job("aab"), [&](tutti_comm*& comm) {
        const int me = tutti_comm_rank(comm);
        joined.arrive_and_wait();
        if (me == 2) {
          EXPECT_TRUE(machines.cut());
          is_cut.count_down();
          shrunk.wait();
          for (int rank = 0; winners_exit && rank < 2; ++rank) await_state((*winners)[rank], "Z");
          EXPECT_TRUE(machines.mend());
          EXPECT_ERROR(replace_by_shrink(comm, {.timeout = kCutOffAfter}), TUTTI_ERROR_EXCLUDED);
          return told.count_down();
        }
        (*winners)[me] = getpid();
        is_cut.wait();
        ASSERT_OK(replace_by_shrink(comm, {.timeout = kCutOffAfter}));
        ASSERT_OK(replace_by_shrink(comm));
        shrunk.count_down();
        if (winners_exit) return;
        told.wait();
        expect_usable(comm);
      });
    });
  }
}

// Rank 1 has told the far side that it knows it is out. Its own side must not count it either.
TEST_F(Partition, JustAfterARankHasConcededLetsOneSideGoOn) {
  on_two_machines([](const TwoMachines& machines) {
    const Latch joined(4);
    const Latch is_cut(1);
    const Latch decided(4);
    const Shared<std::array<std::atomic<bool>, 4>> goes_on;
    expect_ranks_pass(machines.job("aabb"), [&](tutti_comm*& comm) {
      const int me = tutti_comm_rank(comm);
      joined.arrive_and_wait();
      if (me == 0) {
        std::this_thread::sleep_for(Seconds(0.05));  // ballots cross, but are not yet repeated
        EXPECT_TRUE(machines.cut());
        is_cut.count_down();
      }
      if (me < 2) is_cut.wait();
      const int listed = 1;
      if (me != listed) {
        (*goes_on)[me] =
            replace_by_shrink(comm,
                              {.exclude = &listed, .exclude_count = 1, .timeout = kCutOffAfter}) ==
            TUTTI_OK;
      }
      decided.arrive_and_wait();
      EXPECT_NE((*goes_on)[0], (*goes_on)[2]);
    });
  });
}

// For all that the newcomers' side knows, the grow has failed on the other, which has the parent.
TEST_F(Partition, JustAfterAGrowLetsOnlyTheParentsMajorityGoOn) {
  on_two_machines([](const TwoMachines& machines) {
    const tutti_unique_id id = new_id();
    const Latch grown(6);
    const Latch is_cut(1);
    const Latch decided(6);
    expect_ranks_pass(machines.job("abbaaa"), [&](tutti_comm* world) {
      const int me = tutti_comm_rank(world);
      tutti_comm* parent = nullptr;
      tutti_comm* child = nullptr;
      ASSERT_OK(tutti_comm_split(world, me < 3 ? 0 : -1, me, &parent));
      const tutti_grow_options three{.struct_size = sizeof three, .count = 3};
      const tutti_comm_options newcomer{.struct_size = sizeof newcomer, .id = &id};
      ASSERT_OK(me < 3 ? tutti_comm_grow(parent, &id, &three, &child)
                       : tutti_comm_join(&newcomer, &child));
      grown.arrive_and_wait();
      if (me == 0) {
        EXPECT_TRUE(machines.cut());
        is_cut.count_down();
      }
      is_cut.wait();
      if (me == 1 || me == 2) {
        EXPECT_OK(replace_by_shrink(parent, {.timeout = kCutOffAfter}));
      } else {
        EXPECT_ERROR(replace_by_shrink(child, {.timeout = kCutOffAfter}), TUTTI_ERROR_EXCLUDED);
      }
      decided.arrive_and_wait();
      EXPECT_TRUE(me != 0 || machines.mend());
      for (tutti_comm* comm : {child, parent}) EXPECT_OK(tutti_comm_destroy(comm));
    });
  });
}

TEST_F(Partition, IsSuspectedWhenAMachinesRanksAllDieUnlessTheCallerVouches) {
  for (const unsigned flags : {0U, TUTTI_SHRINK_WITHOUT_MAJORITY}) {
    on_two_machines([&](const TwoMachines& machines) {
      const Latch joined(6);
      const Latch gathered(5);
      const auto exits = run_ranks(machines.job("abaaab"), [&](tutti_comm*& comm) {
        const int me = tutti_comm_rank(comm);
        joined.arrive_and_wait();
        if (me == 0) std::raise(SIGKILL);
        ASSERT_OK(replace_by_shrink(comm));  // now led from the other machine
        EXPECT_EQ(gather_all(comm, me), (Ints{1, 2, 3, 4, 5}));
        gathered.arrive_and_wait();
        if (me >= 2 && me <= 4) std::raise(SIGKILL);
        const tutti_status status = replace_by_shrink(comm, {.flags = flags});
        if (flags == 0) {
          EXPECT_ERROR(status, TUTTI_ERROR_EXCLUDED, {"TUTTI_SHRINK_WITHOUT_MAJORITY"});
        } else {
          ASSERT_OK(status);
          EXPECT_EQ(gather_all(comm, me), (Ints{1, 5}));
        }
      });
      const Exit killed = KilledBy(SIGKILL);
      EXPECT_EQ(exits, (std::vector{killed, Passed(), killed, killed, killed, Passed()}));
    });
  }
}

TEST_F(Partition, MakesATimeoutBlameNoneOfTheSilentRanks) {
  on_two_machines([](const TwoMachines& machines) {
    const Latch joined(4);
    const Latch is_cut(1);
    const Latch failed(4);
    expect_ranks_pass(machines.job("aabb"), [&](tutti_comm* comm) {
      const int me = tutti_comm_rank(comm);
      ASSERT_OK(tutti_comm_set_timeout(comm, kCutOffAfter));
      joined.arrive_and_wait();
      if (me == 0) {
        EXPECT_TRUE(machines.cut());
        is_cut.count_down();
      }
      is_cut.wait();
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_TIMEOUT,
                   {me < 2 ? "waiting for ranks 2" : "waiting for ranks 0", "no answer"});
      EXPECT_EQ(tutti_last_error_rank(), -1);
      failed.arrive_and_wait();
    });
  });
}

}  // namespace
}  // namespace tutti::test
