// How ranks find each other, and what happens when they do not.
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

using Environment = std::map<std::string, std::string>;

// Replaces whatever a launcher of the tests themselves has set.
void use_environment(const Environment& environment) {
  for (const char* name :
       {"RANK", "WORLD_SIZE", "TUTTI_JOB_ID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
        "PMI_RANK", "PMI_SIZE", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}) {
    unsetenv(name);
  }
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}

// Counts down once, when the library first keeps this rank waiting.
struct WaitReport {
  const Latch& latch;
  bool reported = false;

  void attach(tutti_comm_options& options) {
    options.interrupted_context = this;
    options.interrupted = [](void* context) {
      auto& self = *static_cast<WaitReport*>(context);
      if (!std::exchange(self.reported, true)) self.latch.count_down();
      return 0;
    };
  }
};

struct Launcher {
  const char* label;
  const char* rank;
  const char* size;
  const char* job;  // the one variable in which two jobs differ, if any
  Environment others;
};

void PrintTo(const Launcher& launcher, std::ostream* stream) { *stream << launcher.label; }

// Keeps apart several runs of this program.
std::string this_run() { return std::to_string(getpid()); }

std::vector<Launcher> launchers() {
  const Environment torchrun{
      {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "29500"}, {"TORCHELASTIC_RUN_ID", this_run()}};
  return {
      {"tutti_run", "RANK", "WORLD_SIZE", "TUTTI_JOB_ID", torchrun},
      {"torchrun_by_port", "RANK", "WORLD_SIZE", "MASTER_PORT", torchrun},
      {"torchrun_by_id", "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", torchrun},
      {"open_mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", {}},
      {"mpich", "PMI_RANK", "PMI_SIZE", nullptr, {}},
      {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", {{"SLURM_JOB_ID", "7"}}},
  };
}

class EveryLauncher : public ::testing::TestWithParam<Launcher> {};

INSTANTIATE_TEST_SUITE_P(, EveryLauncher, ::testing::ValuesIn(launchers()),
                         ::testing::PrintToStringParamName());

TEST_P(EveryLauncher, StartsTwoJobsAtOnce) {
  const Launcher& launcher = GetParam();
  const Latch both_jobs_are_waiting(2);
  const int first_job = 1024 + getpid() % 30'000 * 2;  // also serves as a port

  const auto be_rank = [&](int job, int rank) {
    Environment environment = launcher.others;
    environment[launcher.rank] = std::to_string(rank);
    environment[launcher.size] = "3";
    if (launcher.job != nullptr) environment[launcher.job] = std::to_string(first_job + job);
    use_environment(environment);

    tutti_comm* comm = nullptr;
    WaitReport report{both_jobs_are_waiting};
    if (rank == 0) {
      tutti_comm_options options{.struct_size = sizeof options};
      report.attach(options);
      ASSERT_OK(tutti_comm_init_with(&options, &comm));
    } else {
      both_jobs_are_waiting.wait();
      ASSERT_OK(tutti_comm_init(&comm));
    }
    EXPECT_EQ(tutti_comm_rank(comm), rank);
    EXPECT_EQ(gather_all(comm, 10 * job + rank), ascending(3, 10 * job));
    EXPECT_OK(tutti_comm_destroy(comm));
  };
  expect_all_passed(run_forked(2, [&](int job) {
    expect_all_passed(run_forked(3, [&](int rank) { be_rank(job, rank); }));
  }));
}

TEST(Launchers, TheInnermostOneCounts) {
  const std::vector<Launcher> all = launchers();
  for (size_t inner = 2; inner + 1 < all.size(); ++inner) {
    SCOPED_TRACE(all[inner].label);
    const std::string job = this_run();
    expect_all_passed(run_forked(2, [&](int rank) {
      Environment environment = all[inner].others;
      if (all[inner].job != nullptr) environment[all[inner].job] = job;
      for (size_t i = inner; i < all.size(); ++i) {
        environment[all[i].rank] = i == inner ? std::to_string(rank) : "0";
        environment[all[i].size] = i == inner ? "2" : "1";
      }
      use_environment(environment);
      // The second communicator of a job must not be taken for the first.
      std::array<tutti_comm*, 2> comms{};
      for (tutti_comm*& comm : comms) ASSERT_OK(tutti_comm_init(&comm));
      for (tutti_comm* comm : comms) EXPECT_EQ(gather_all(comm, rank), (Ints{0, 1}));
      for (tutti_comm* comm : comms) EXPECT_OK(tutti_comm_destroy(comm));
    }));
  }
}

TEST(Launchers, WithoutOneAProcessIsAJobOfItsOwn) {
  expect_all_passed(run_forked(2, [](int) {
    use_environment({});
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init(&comm));
    EXPECT_EQ(gather_all(comm, 5), Ints{5});
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(Settings, ABadValueIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> bad{
      {"TUTTI_TIMEOUT", "soon"},     {"TUTTI_TIMEOUT", "-1"}, {"TUTTI_ALGORITHM", "fastest"},
      {"TUTTI_TRANSPORT", "pigeon"}, {"RANK", "one"},         {"WORLD_SIZE", "2x"}};
  expect_all_passed(run_forked(static_cast<int>(bad.size()), [&](int i) {
    Environment environment{{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"TUTTI_JOB_ID", this_run()}};
    environment[bad[i].first] = bad[i].second;
    use_environment(environment);
    tutti_comm* comm = nullptr;
    const bool names_a_missing_part = bad[i].first == "TUTTI_TRANSPORT";
    EXPECT_ERROR(tutti_comm_init(&comm),
                 names_a_missing_part ? TUTTI_ERROR_UNSUPPORTED : TUTTI_ERROR_INVALID_ARGUMENT,
                 {bad[i].first});
  }));
}

TEST(Settings, ChooseTheAlgorithmAndTheTrace) {
  const auto prepare = [](tutti_comm_options&) {
    use_environment(
        {{"TUTTI_ALGORITHM", "two_shot"}, {"TUTTI_TRANSPORT", "shm"}, {"TUTTI_TRACE", "1"}});
  };
  expect_ranks_pass({.size = 2, .prepare = prepare}, [](tutti_comm* comm) {
    const auto before = Clock::now();
    ASSERT_TRUE(gives_right_result(comm, {.count = 100}));
    const tutti_call_record record = history(comm).back();
    EXPECT_STREQ(record.algorithm, "two_shot");
    const Clock::time_point started{std::chrono::nanoseconds(record.start_ns)};
    EXPECT_TRUE(before <= started && started <= Clock::now());
  });
}

// Joins, and leaves again if that worked.
tutti_status try_to_join(const tutti_comm_options& options) {
  tutti_comm* comm = nullptr;
  const tutti_status status = tutti_comm_init_with(&options, &comm);
  if (status == TUTTI_OK) {
    expect_usable(comm);
    EXPECT_OK(tutti_comm_destroy(comm));
  } else {
    EXPECT_EQ(comm, nullptr);
  }
  return status;
}

TEST(SetUp, ANameServesAgainAndAgain) {
  const std::string name = "set-up test " + this_run();
  expect_all_passed(run_forked(3, [&](int rank) {
    tutti_unique_id id;
    ASSERT_OK(tutti_unique_id_from_name(name.c_str(), &id));
    for (int i = 0; i < 20; ++i) ASSERT_OK(try_to_join(options_for(id, rank, 3)));
  }));
}

TEST(SetUp, RefusesImpossibleOptionsAtOnce) {
  expect_all_passed(run_forked(
      1,
      [](int) {
        const tutti_unique_id id = new_id();
        for (const auto& [rank, size] : {std::pair{2, 2}, {-1, 2}, {0, 0}, {0, -3}}) {
          EXPECT_ERROR(try_to_join(options_for(id, rank, size)), TUTTI_ERROR_INVALID_ARGUMENT);
        }
        EXPECT_NE(try_to_join(options_for(id, 0, TUTTI_MAX_RANKS_PER_HOST + 1)), TUTTI_OK);
        EXPECT_PRED_FORMAT2(::testing::IsSubstring, "128", tutti_last_error());

        for (void (*spoil)(tutti_comm_options&) :
             std::initializer_list<void (*)(tutti_comm_options&)>{
                 [](auto& options) { options.struct_size = 0; },
                 [](auto& options) { options.timeout = -1; },
                 [](auto& options) { options.max_staging_bytes = 4096; }}) {
          tutti_comm_options options = options_for(id, 0, 1);
          spoil(options);
          EXPECT_ERROR(try_to_join(options), TUTTI_ERROR_INVALID_ARGUMENT);
        }
        EXPECT_ERROR(tutti_comm_init(nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
      },
      kPromptly));
}

TEST(SetUp, FailsOnEveryRankIfTheyDisagree) {
  for (const bool on_size : {true, false}) {
    const tutti_unique_id id = new_id();
    expect_all_passed(run_forked(
        2,
        [&](int rank) {
          tutti_comm_options options = options_for(id, rank, on_size ? 2 + rank : 2);
          if (!on_size && rank == 1) options.max_staging_bytes = 1 << 20;
          EXPECT_ERROR(try_to_join(options), TUTTI_ERROR_MISMATCH, {"rank 1"});
        },
        kPromptly));
  }
}

TEST(SetUp, NamesARankThatIsClaimedTwice) {
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(
      3,
      [&](int process) {
        EXPECT_ERROR(try_to_join(options_for(id, std::min(process, 1), 3)), TUTTI_ERROR_MISMATCH,
                     {"rank 1"});
      },
      kPromptly));
}

TEST(SetUp, RefusesASecondRankZero) {
  const tutti_unique_id id = new_id();
  const Latch first_is_waiting(1);
  const Latch second_was_refused(1);
  expect_all_passed(run_forked(
      3,
      [&](int process) {
        tutti_comm_options options = options_for(id, process / 2, 2);
        WaitReport report{first_is_waiting};
        if (process == 0) report.attach(options);
        if (process == 1) {
          first_is_waiting.wait();
          EXPECT_NE(try_to_join(options), TUTTI_OK);
          EXPECT_PRED_FORMAT2(::testing::IsSubstring, "rank 0", tutti_last_error());
          second_was_refused.count_down();
          return;
        }
        if (process == 2) second_was_refused.wait();
        EXPECT_OK(try_to_join(options));
      },
      kPromptly));
}

TEST(SetUp, NamesARankThatNeverArrives) {
  for (const int missing : {0, 1}) {
    const tutti_unique_id id = new_id();
    expect_all_passed(run_forked(
        1,
        [&](int) {
          tutti_comm_options options = options_for(id, 1 - missing, 2);
          options.setup_timeout = 0.2;
          EXPECT_ERROR(try_to_join(options), TUTTI_ERROR_TIMEOUT,
                       {"rank " + std::to_string(missing)}, missing);
        },
        kPromptly));
  }
}

TEST(SetUp, NamesARankThatDiesWhileOthersAreAwaited) {
  for (const int victim : {0, 1}) {
    const tutti_unique_id id = new_id();
    const Latch survivor_is_waiting(1);
    const auto exits = run_forked(
        2,
        [&](int rank) {
          tutti_comm_options options = options_for(id, rank, 3);
          WaitReport report{survivor_is_waiting};
          report.attach(options);
          if (rank == victim) {
            survivor_is_waiting.wait();
            // No call shows when the two have met, but by now the survivor has tried many times.
            options.interrupted = [](void*) {
              static int calls = 0;
              return ++calls == 60 ? std::raise(SIGKILL) : 0;
            };
          }
          EXPECT_ERROR(try_to_join(options), TUTTI_ERROR_PEER_LOST,
                       {"rank " + std::to_string(victim)}, victim);
        },
        kPromptly);
    EXPECT_EQ(exits[victim], KilledBy(SIGKILL));
    EXPECT_EQ(exits[1 - victim], Passed());
  }
}

TEST(SetUp, CanBeInterrupted) {
  expect_all_passed(run_forked(
      2,
      [](int rank) {
        const tutti_unique_id id = new_id();
        tutti_comm_options options = options_for(id, rank, 2);
        options.interrupted = [](void*) { return 1; };
        EXPECT_ERROR(try_to_join(options), TUTTI_ERROR_INTERRUPTED);
      },
      kPromptly));
}

TEST(SetUp, AdmitsNoOtherUser) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  for (const int host : {0, 1}) {
    const tutti_unique_id id = new_id();
    const Latch host_is_waiting(1);
    const Latch stranger_has_left(1);
    expect_all_passed(run_forked(
        2,
        [&](int rank) {
          tutti_comm_options options = options_for(id, rank, 2);
          WaitReport report{host_is_waiting};
          if (rank == host) {
            report.attach(options);
            const tutti_status status = try_to_join(options);
            EXPECT_TRUE(status != TUTTI_OK || stranger_has_left.is_open());
            if (host == 0) EXPECT_OK(status);
            return;
          }
          host_is_waiting.wait();
          expect_all_passed(run_forked(1, [&](int) {
            become_nobody();
            options.setup_timeout = 0.3;
            EXPECT_NE(try_to_join(options), TUTTI_OK);
          }));
          stranger_has_left.count_down();
          // A stranger cannot break the job. One that poses as rank 0 may make the others give up.
          options.setup_timeout = host == 0 ? 0 : 0.5;
          const tutti_status status = try_to_join(options);
          if (host == 0) EXPECT_OK(status);
        },
        kPromptly));
  }
}

}  // namespace
}  // namespace tutti::test
