// What launchers' variables say of a job on several hosts.
#include "bootstrap/launcher.hpp"

#include <cstdlib>
#include <map>

#include "base/errors.hpp"
#include "bootstrap/slurm.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using Environment = std::map<std::string, std::string>;

Seat seat_with(Environment own, const Environment& common) {
  own.insert(common.begin(), common.end());
  clearenv();
  for (const auto& [name, value] : own) setenv(name.c_str(), value.c_str(), 1);
  return seat_from_launcher(Settings::from_environment());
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

TEST(Seats, TorchrunsAgentsMayCountRestartsDifferently) {
  in_child([] {
    const Environment job{{"WORLD_SIZE", "3"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}};
    const Seat first = seat_with(
        {{"RANK", "0"}, {"LOCAL_WORLD_SIZE", "2"}, {"TORCHELASTIC_RESTART_COUNT", "1"}}, job);
    const Seat last = seat_with({{"RANK", "2"}, {"LOCAL_WORLD_SIZE", "1"}}, job);
    EXPECT_EQ(first.key.hex(), last.key.hex());
    EXPECT_EQ(first.local_size, 2);
    EXPECT_EQ(last.rendezvous, "a");
  });
}

TEST(Seats, OpenMpisHostsHaveFoldersOfTheirOwn) {
  in_child([] {
    const Environment job{{"OMPI_COMM_WORLD_SIZE", "2"},
                          {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
                          {"PMIX_NAMESPACE", "job"}};
    const auto key = [&](const char* rank) {
      return seat_with({{"OMPI_COMM_WORLD_RANK", rank}, {"PMIX_SERVER_TMPDIR", rank}}, job)
          .key.hex();
    };
    EXPECT_EQ(key("0"), key("1"));
  });
}

TEST(Seats, SlurmKnowsTheHostsOfTasksThatCarryOtherVariablesToo) {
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
      const Seat seat = seat_with(extra, step);
      EXPECT_EQ(seat.local_size, 2);
      EXPECT_EQ(seat.rendezvous, "n09");
      EXPECT_EQ(launcher_hints().local_size, 2);
      Environment next_step = extra;
      next_step["SLURM_STEP_ID"] = "1";
      EXPECT_NE(seat_with(next_step, step).key.hex(), seat.key.hex());
    }
  });
}

TEST(Seats, ABadVariableGivesAnErrorButNoHints) {
  in_child([] {
    EXPECT_THAT(
        [] {
          seat_with({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "x"}}, {});
        },
        FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "LOCAL_WORLD_SIZE"));
    EXPECT_EQ(launcher_hints().size, 0);
  });
}

}  // namespace
}  // namespace tutti::test
