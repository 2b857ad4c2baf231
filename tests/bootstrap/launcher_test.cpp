// What launchers' variables say of a job on several hosts.
#include "bootstrap/launcher.hpp"

#include <cstdlib>
#include <map>

#include "base/errors.hpp"
#include "bootstrap/config.hpp"
#include "bootstrap/slurm.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using Environment = std::map<std::string, std::string>;

LaunchInfo launch_info_with(Environment own, const Environment& common) {
  own.insert(common.begin(), common.end());
  clearenv();
  for (const auto& [name, value] : own) setenv(name.c_str(), value.c_str(), 1);
  return launch_info_from_launcher(Settings::from_environment());
}

void in_child(const std::function<void()>& body) {
  expect_all_passed(run_forked(1, [&](int) { body(); }));
}

TEST(Slurm, TheFirstNodeOfAList) {
  const Environment lists{{"a", "a"},
                          {"a,b", "a"},
                          {"n[08-11]", "n08"},
                          {"n[3,5-6],m1", "n3"},
                          {"a,n[1-2]", "a"},
                          {"rack[2-3]n[7,9]-ib,x", "rack2n7-ib"},
                          {"", ""},
                          {"n[1-2", ""},
                          {"n[]", ""}};
  for (const auto& [list, first] : lists) EXPECT_EQ(first_slurm_node(list), first) << list;
}

TEST(Slurm, TheTasksOfANode) {
  const int expected[] = {2, 2, 2, 1, 16, 16, 0};
  for (int node = 0; node < 7; ++node)
    EXPECT_EQ(slurm_tasks_on("2(x3),1,16(x2)", node), expected[node]);
  for (const char* bad : {"", "two", "2(x", "2(x3", "-2"})
    EXPECT_EQ(slurm_tasks_on(bad, 0), 0) << bad;
}

TEST(Launchers, TorchrunsAgentsMayCountRestartsDifferently) {
  in_child([] {
    const Environment job{{"WORLD_SIZE", "3"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}};
    const LaunchInfo first = launch_info_with(
        {{"RANK", "0"}, {"LOCAL_WORLD_SIZE", "2"}, {"TORCHELASTIC_RESTART_COUNT", "1"}}, job);
    const LaunchInfo last = launch_info_with({{"RANK", "2"}, {"LOCAL_WORLD_SIZE", "1"}}, job);
    EXPECT_EQ(first.key.hex(), last.key.hex());
    EXPECT_EQ(first.local_size, 2);
    EXPECT_EQ(last.rendezvous, "a");
  });
}

TEST(Launchers, OpenMpisHostsHaveFoldersOfTheirOwn) {
  in_child([] {
    const Environment job{{"OMPI_COMM_WORLD_SIZE", "2"},
                          {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
                          {"PMIX_NAMESPACE", "job"}};
    const auto key = [&](const char* rank) {
      return launch_info_with({{"OMPI_COMM_WORLD_RANK", rank}, {"PMIX_SERVER_TMPDIR", rank}}, job)
          .key.hex();
    };
    EXPECT_EQ(key("0"), key("1"));
  });
}

TEST(Launchers, SlurmKnowsTheHostsOfTasksThatCarryOtherVariablesToo) {
  in_child([] {
    const Environment step{{"SLURM_JOB_ID", "7"},
                           {"SLURM_STEP_ID", "0"},
                           {"SLURM_STEP_NUM_TASKS", "5"},
                           {"SLURM_STEP_NODELIST", "n[09-10]"},
                           {"SLURM_STEP_TASKS_PER_NODE", "3,2"},
                           {"SLURM_PROCID", "4"},
                           {"SLURM_NODEID", "1"}};
    for (const Environment& extra :
         {Environment{}, Environment{{"PMI_RANK", "4"}, {"PMI_SIZE", "5"}},
          Environment{{"RANK", "4"}, {"WORLD_SIZE", "5"}}}) {
      const LaunchInfo launch_info = launch_info_with(extra, step);
      EXPECT_EQ(launch_info.local_size, 2);
      EXPECT_EQ(launch_info.rendezvous, "n09");
      EXPECT_EQ(launcher_hints().local_size, 2);
      Environment next_step = extra;
      next_step["SLURM_STEP_ID"] = "1";
      EXPECT_NE(launch_info_with(next_step, step).key.hex(), launch_info.key.hex());
    }
  });
}

Environment operator+(Environment first, const Environment& second) {
  first.insert(second.begin(), second.end());
  return first;
}

const Environment kExported{
    {"RANK", "1"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}};
const Environment kOneHost{{"LOCAL_WORLD_SIZE", "4"}};

Environment under_srun(const char* tasks) {
  return {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", tasks}};
}

TEST(Launchers, JobsWithOnePortDifferInAllThatTheirLaunchersOffer) {
  const Environment agents{{"LOCAL_WORLD_SIZE", "2"}, {"GROUP_WORLD_SIZE", "2"}};
  const Environment mpirun{{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "4"}};
  const Environment named{{"TUTTI_JOB_ID", "mine"}};
  const std::vector<std::pair<const char*, Environment>> differences{
      {"SLURM_JOB_ID", under_srun("4")},
      {"SLURM_STEP_ID", under_srun("4") + Environment{{"LOCAL_WORLD_SIZE", "2"}}},
      {"SLURM_RESTART_COUNT", under_srun("4")},
      {"SLURM_STEP_ID", under_srun("2") + agents},
      {"SLURM_STEP_ID", under_srun("4") + named},
      {"SLURM_STEP_ID", under_srun("1") + Environment{{"SLURM_JOB_NUM_NODES", "1"}}},
      {"SLURM_JOB_ID", kOneHost},
      {"PBS_JOBID", {{"MASTER_ADDR", "localhost"}}},
      {"PMIX_NAMESPACE", mpirun},
      {"TORCHELASTIC_RUN_ID", agents},
      {"TORCHELASTIC_RESTART_COUNT", kOneHost + named},
      {"TORCHELASTIC_RESTART_COUNT", {{"MASTER_ADDR", "127.0.0.1"}}},
  };
  in_child([&] {
    for (const auto& [variable, job] : differences) {
      EXPECT_NE(launch_info_with({{variable, "1"}}, job + kExported).key.hex(),
                launch_info_with({{variable, "2"}}, job + kExported).key.hex())
          << variable;
    }
  });
}

TEST(Launchers, ATorchrunThatIsRunAgainIsAnotherJob) {
  in_child([] {
    const auto key = [](const char* file) {
      return launch_info_with({{"TORCHELASTIC_ERROR_FILE", file}}, kOneHost + kExported).key.hex();
    };
    EXPECT_EQ(key("/tmp/a/attempt_0/0/error.json"), key("/tmp/a/attempt_0/1/error.json"));
    EXPECT_NE(key("/tmp/a/attempt_0/1/error.json"), key("/tmp/b/attempt_0/1/error.json"));
  });
}

TEST(Launchers, ANamedJobsRestartIsAnotherJobForRanksThatBringTheirOwnNumbers) {
  in_child([] {
    const auto name = [](const char* restart) {
      launch_info_with({{"TORCHELASTIC_RESTART_COUNT", restart}, {"TUTTI_JOB_ID", "mine"}},
                       kOneHost + kExported);
      return job_name_on_host();
    };
    EXPECT_NE(name("0"), name("1"));
  });
}

TEST(Launchers, AnIdFromANameCarriesTheAttemptOfItsTorchrun) {
  in_child([] {
    const auto attempt = [](const char* restart) {
      launch_info_with({{"TORCHELASTIC_RESTART_COUNT", restart}, {"GROUP_RANK", "0"}}, kExported);
      const tutti_unique_id id = make_unique_id("table");
      return config_for(options_for(id, 1, 4), Settings::from_environment()).origin.attempt.hex();
    };
    EXPECT_NE(attempt("0"), attempt("1"));
  });
}

TEST(Launchers, ALauncherOfOnlySomeHostsDoesNotNameTheJob) {
  in_child([] {
    const Environment agent = Environment{{"LOCAL_WORLD_SIZE", "2"}, {"GROUP_WORLD_SIZE", "2"}};
    const Environment step = under_srun("1") + Environment{{"SLURM_JOB_ID", "7"}};
    EXPECT_EQ(
        launch_info_with(step + Environment{{"SLURM_STEP_ID", "3"}}, agent + kExported).key.hex(),
        launch_info_with({}, agent + kExported).key.hex());
  });
}

TEST(Launchers, ARankOfAJobOfUnknownSizeIsNoJobOfItsOwn) {
  const Environment alone{{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  const Environment pmi_port{{"PMI_ID", "1"}, {"PMI_PORT", "a:1"}};
  const std::vector<std::pair<Environment, const char*>> refusals{
      {pmi_port, "-pmi-port"},
      {pmi_port + under_srun("2"), "-pmi-port"},
      {{{"PMIX_RANK", "1"}}, "PMIX_RANK"},
      {{{"PALS_RANKID", "1"}}, "PALS_RANKID"},
      {alone + pmi_port, "WORLD_SIZE is 1"},
      {alone + under_srun("2"), "WORLD_SIZE is 1"},
      {alone + Environment{{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}} + under_srun("2"), "SLURM_PROCID"},
      {under_srun("2") + Environment{{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}},
       "OMPI_COMM_WORLD_SIZE is 1"},
      {alone + Environment{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}, "WORLD_SIZE is 1"},
  };
  in_child([&] {
    for (const auto& refusal : refusals) {
      EXPECT_THAT([&] { launch_info_with(refusal.first, {}); },
                  FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, refusal.second));
    }
    EXPECT_EQ(launch_info_with(alone, under_srun("1")).size, 1);
    EXPECT_EQ(launch_info_with({{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}},
                               {{"PMIX_RANK", "0"}})
                  .size,
              1);
    EXPECT_EQ(launch_info_with({{"PMIX_RANK", "1"}, {"PMIX_NAMESPACE", "slurm.pmix.7.0"}},
                               under_srun("2"))
                  .size,
              2);
  });
}

TEST(Launchers, ABadVariableGivesAnErrorButNoHints) {
  in_child([] {
    EXPECT_THAT(
        [] {
          launch_info_with({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "x"}}, {});
        },
        FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "LOCAL_WORLD_SIZE"));
    EXPECT_EQ(launcher_hints().size, 0);
  });
}

}  // namespace
}  // namespace tutti::test
