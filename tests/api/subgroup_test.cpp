// Subgroups whose lists differ, and how errors in a subgroup name its ranks.
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

tutti_status make_subgroup(tutti_comm* parent, const Ints& ranks, tutti_comm** child) {
  return tutti_comm_subgroup(parent, ranks.data(), static_cast<int>(ranks.size()), child);
}

void expect_subgroup_works(tutti_comm* parent, const Ints& ranks) {
  tutti_comm* child = nullptr;
  ASSERT_OK(make_subgroup(parent, ranks, &child));
  EXPECT_EQ(gather_all(child, tutti_comm_rank(parent)), ranks);
  EXPECT_OK(tutti_comm_destroy(child));
}

// Longer than it takes to be sure of a mismatch.
void come_late() { std::this_thread::sleep_for(Seconds(1.2)); }

std::string global_name(int rank, int global_rank, pid_t pid) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return "Rank " + std::to_string(rank) + " is global rank " + std::to_string(global_rank) +
         " (host " + host.data() + ", pid " + std::to_string(pid) + ")";
}

TEST(Subgroup, WhoseListsDifferFailsOnEveryRankWithoutATimeout) {
  const std::vector<std::vector<Ints>> mistakes{
      {{0, 1}, {1, 0}},                // another order
      {{0, 1, 2}, {0, 1}, {0, 1, 2}},  // a shorter list
      {{0, 1, 2}, {0, 1, 2}, {1, 2}},  // with another first rank
      {{0, 1}, {1, 2}, {2, 0}},        // a ring of first ranks
      {{1, 0}, {2, 1}, {0, 2}},        // a ring of others
  };
  expect_all_passed(run_forked(static_cast<int>(mistakes.size()), [&](int index) {
    const std::vector<Ints>& lists = mistakes[index];
    const Job job{.size = static_cast<int>(lists.size()), .limit = kTimeout / 2};
    expect_ranks_pass(job, [&](tutti_comm* comm) {
      tutti_comm* child = nullptr;
      EXPECT_ERROR(make_subgroup(comm, lists[tutti_comm_rank(comm)], &child), TUTTI_ERROR_MISMATCH,
                   {"Pass the same list"});
      EXPECT_EQ(child, nullptr);
    });
  }));
}

TEST(Subgroup, WaitsForAMemberThatIsHeldUpInAnotherOne) {
  expect_ranks_pass({.size = 4}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    if (rank == 3) come_late();
    for (const Ints& ranks : {Ints{2, 3}, Ints{1, 2}, Ints{0, 1, 2}}) {
      if (std::ranges::count(ranks, rank) != 0) expect_subgroup_works(comm, ranks);
    }
  });
}

// Between hosts, rank 2 lies between rank 0 and the ranks 3, 6 and 7 in the tree of set-up.
TEST(Subgroup, NamesOnlyTheMemberThatDoesNotCall) {
  for (const int absent : {0, 2, 7}) {
    const Latch timed_out(7);
    const Job job{.size = 8, .prepare = [](tutti_comm_options& options) {
                    options.host = std::array{"a", "b", "c", "d"}[options.rank / 2];
                  }};
    const Latch joined(8);
    expect_ranks_pass(job, [&](tutti_comm* parent) {
      ASSERT_OK(tutti_comm_set_timeout(parent, 1));
      joined.arrive_and_wait();
      if (tutti_comm_rank(parent) != absent) {
        tutti_comm* child = nullptr;
        EXPECT_ERROR(
            tutti_comm_subgroup(parent, std::array{0, 1, 2, 3, 4, 5, 6, 7}.data(), 8, &child),
            TUTTI_ERROR_TIMEOUT, {"rank " + std::to_string(absent) + " did not join"}, absent);
        timed_out.count_down();
      }
      timed_out.wait();
    });
  }
}

TEST(Subgroup, MayBeMadeByThreadsInAnyOrder) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    if (rank == 2) come_late();
    const std::jthread of_all([&] { expect_subgroup_works(comm, {0, 1, 2}); });
    if (rank != 0) expect_subgroup_works(comm, {2, 1});
    if (rank != 1) expect_subgroup_works(comm, {2, 0});
  });
}

TEST(Subgroup, OfASubgroupNamesTheGlobalRankWithItsHostAndProcess) {
  const Shared<std::atomic<pid_t>> victim;
  const Latch made(2);
  const Latch failed(1);
  const auto exits = run_ranks({.size = 4}, [&](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    if (rank == 2) *victim = getpid();
    tutti_comm* reversed = nullptr;
    ASSERT_OK(tutti_comm_split(comm, 0, -rank, &reversed));
    if (rank < 2) failed.wait();
    if (rank >= 2) {
      tutti_comm* pair = nullptr;
      ASSERT_OK(make_subgroup(reversed, {1, 0}, &pair));
      made.arrive_and_wait();
      if (rank == 2) std::raise(SIGKILL);
      EXPECT_ERROR(tutti_barrier(pair, nullptr), TUTTI_ERROR_PEER_LOST,
                   {global_name(0, 2, *victim), global_name(1, 3, getpid())}, 0);
      failed.count_down();
      EXPECT_OK(tutti_comm_destroy(pair));
    }
    EXPECT_OK(tutti_comm_destroy(reversed));
  });
  EXPECT_EQ(exits, (std::vector{Passed(), Passed(), KilledBy(SIGKILL), Passed()}));
}

TEST(Subgroup, ThatIsMadeFromAnIdTakesItsGlobalRanksFromTheOptions) {
  static constexpr std::array kGlobalRanks{7, 4};
  const auto prepare = [](tutti_comm_options& options) {
    options.global_ranks = kGlobalRanks.data();
  };
  const Shared<std::atomic<pid_t>> aborter;
  const Latch aborted(1);
  expect_ranks_pass({.size = 2, .prepare = prepare}, [&](tutti_comm* comm) {
    expect_usable(comm);
    if (tutti_comm_rank(comm) == 1) {
      *aborter = getpid();
      aborted.count_down();
      Ints word(1);
      EXPECT_OK(submit(comm, recv_call(word, 0, 0)));
      EXPECT_OK(tutti_comm_abort(comm, "a test"));
      return;
    }
    aborted.wait();
    submit(comm, send_call(Ints(1), 1, 0));  // the abort may overtake its end
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_ABORTED, {global_name(1, 4, *aborter)});
  });

  expect_all_passed(run_forked(1, [&](int) {
    const tutti_unique_id id = new_id();
    tutti_comm_options options = options_for(id, 0, 2);
    prepare(options);
    options.setup_timeout = 0.1;
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_TIMEOUT,
                 {"Rank 1 is global rank 4."}, 1);
  }));
}

}  // namespace
}  // namespace tutti::test
