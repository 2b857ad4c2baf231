// Which processes meet, and which are kept apart.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using Variables = std::map<std::string, std::string>;

// The job is one of this run of the tests, on this machine.
void become_rank(int rank, int size, Variables variables, pid_t run) {
  variables.insert({{"RANK", std::to_string(rank)},
                    {"WORLD_SIZE", std::to_string(size)},
                    {"MASTER_ADDR", "127.0.0.1"},
                    {"MASTER_PORT", std::to_string(run)}});
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

// Also makes a subgroup, whose ranks meet anew.
void expect_pair_works(const tutti_comm_options& options, int hosts) {
  tutti_comm* comm = nullptr;
  ASSERT_OK(tutti_comm_init_with(&options, &comm));
  EXPECT_EQ(tutti_comm_host(comm, 1), hosts - 1);
  const int rank = tutti_comm_rank(comm);
  tutti_comm* reversed = nullptr;
  ASSERT_OK(tutti_comm_split(comm, 0, -rank, &reversed));
  EXPECT_EQ(gather_all(reversed, rank), (Ints{1, 0}));
  EXPECT_OK(tutti_comm_destroy(reversed));
  EXPECT_OK(tutti_comm_destroy(comm));
}

constexpr tutti_comm_options kByLauncher{.struct_size = sizeof kByLauncher, .timeout = 10};

TEST(Jobs, MeetWhenEachRankHasAShellOfItsOwn) {
  const pid_t run = getpid();
  expect_all_passed(run_forked(2, [&](int rank) {
    expect_all_passed(run_forked(1, [&](int) {
      become_rank(rank, 2, {}, run);
      expect_pair_works(kByLauncher, 1);
    }));
  }));
}

TEST(Jobs, OnSeveralHostsTurnAwayARankOfAnotherAttemptOrAllocation) {
  const Variables ours{{"LOCAL_WORLD_SIZE", "1"},
                       {"GROUP_RANK", "0"},
                       {"TORCHELASTIC_RESTART_COUNT", "1"},
                       {"SLURM_JOB_ID", "100"}};
  const pid_t run = getpid();
  for (const auto& [variable, phrase] :
       Variables{{"TORCHELASTIC_RESTART_COUNT", "restarts"}, {"SLURM_JOB_ID", "another job"}}) {
    const Latch turned_away(1);
    const auto be_process = [&, differs = variable, says = phrase](int process) {
      become_rank(std::min(process, 1), 2, ours, run);
      if (process == 1) turned_away.wait();
      if (process < 2) return expect_pair_works(kByLauncher, 1);
      setenv(differs.c_str(), "0", 1);
      tutti_comm* comm = nullptr;
      EXPECT_ERROR(tutti_comm_init(&comm), TUTTI_ERROR_MISMATCH, {says});
      turned_away.count_down();
    };
    expect_all_passed(run_forked(3, be_process));
  }
}

TEST(Jobs, AreNotAwaitedByARankWhoseTorchrunHasEnded) {
  const pid_t run = getpid();
  const Latch is_waiting(1);
  const Shared<std::atomic<tutti_status>> status;
  expect_all_passed(run_forked(1, [&](int) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (fork() == 0) {
      if (fork() != 0) {
        is_waiting.wait();
        _exit(0);
      }
      become_rank(1, 2, {{"TORCHELASTIC_RUN_ID", "none"}}, run);
      tutti_comm_options options = kByLauncher;
      options.interrupted_context = const_cast<Latch*>(&is_waiting);
      options.interrupted = [](void* latch) {
        static_cast<Latch*>(latch)->count_down();
        return 0;
      };
      tutti_comm* comm = nullptr;
      *status = tutti_comm_init_with(&options, &comm);
      _exit(0);
    }
    while (wait(nullptr) > 0) continue;
  }));
  EXPECT_EQ(*status, TUTTI_ERROR_ABORTED);
}

TEST(Jobs, GiveOneNameDifferentIds) {
  expect_all_passed(run_forked(1, [](int) {
    const auto id_with = [](const Variables& variables) {
      become_rank(0, 2, variables, 1);
      tutti_unique_id id{};
      EXPECT_OK(tutti_unique_id_in_job("name", &id));
      return std::to_array(id.bytes);
    };
    EXPECT_EQ(id_with({}), id_with({{"RANK", "1"}}));
    for (const char* variable : {"MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE", "TUTTI_JOB_ID",
                                 "TORCHELASTIC_RESTART_COUNT"}) {
      EXPECT_NE(id_with({{variable, "2"}}), id_with({{variable, "3"}})) << variable;
    }
  }));
}

TEST(Jobs, WithoutPmixAreRefusedOnlyIfTheyNeedIt) {
  const std::string name = std::to_string(getpid());
  expect_all_passed(run_forked(2, [&](int rank) {
    clearenv();
    setenv("PMIX_NAMESPACE", name.c_str(), 1);
    setenv("PMIX_RANK", std::to_string(rank).c_str(), 1);
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init(&comm), TUTTI_ERROR_SYSTEM, {"set RANK and WORLD_SIZE"});
    setenv("OMPI_COMM_WORLD_RANK", std::to_string(rank).c_str(), 1);
    for (const char* size : {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"}) {
      setenv(size, "2", 1);
    }
    expect_pair_works(kByLauncher, 1);
  }));
}

// Runs `body` in a network of its own, which has only loopback.
void with_loopback_alone(const std::function<void()>& body) {
  const Shared<std::atomic<bool>> is_isolated;
  expect_all_passed(run_forked(1, [&](int) {
    *is_isolated =
        unshare(CLONE_NEWNET) == 0 && run_shell("PATH=$PATH:/usr/sbin:/sbin ip link set lo up");
    if (*is_isolated) body();
  }));
  if (!*is_isolated) GTEST_SKIP() << "this needs a network namespace, and iproute2";
}

TEST(OneMachine, PlaysSeveralHostsWithLoopbackAlone) {
  with_loopback_alone([] {
    const tutti_unique_id id = new_id();
    expect_all_passed(run_forked(2, [&](int rank) {
      tutti_comm_options options = options_for(id, rank, 2);
      options.host = rank == 0 ? "a" : "b";
      options.local_size = 1;
      expect_pair_works(options, 2);
    }));
  });
}

TEST(OneMachine, LetsUsersMeetWhoShareAnIdOrASecret) {
  with_loopback_alone([] {
    const tutti_unique_id id = new_id();
    for (const int nobodys_rank : {0, 1}) {
      expect_all_passed(run_forked(2, [&](int rank) {
        if (rank == nobodys_rank) become_nobody();
        tutti_comm_options options = options_for(id, rank, 2);
        options.local_size = 0;
        expect_pair_works(options, 2);
        become_rank(rank, 2, {{"LOCAL_WORLD_SIZE", "2"}, {"TUTTI_SECRET", "ours"}}, 1);
        expect_pair_works(kByLauncher, 2);
      }));
    }
  });
}

TEST(OneMachine, KeepsUsersApartWhoShareOnlyAPort) {
  with_loopback_alone([] {
    expect_all_passed(run_forked(2, [&](int rank) {
      if (rank == 1) become_nobody();
      become_rank(rank, 2, {}, 1);
      tutti_comm_options options = kByLauncher;
      options.setup_timeout = 0.3;
      tutti_comm* comm = nullptr;
      EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_TIMEOUT, {"TUTTI_SECRET"});
    }));
  });
}

}  // namespace
}  // namespace tutti::test
