// `tutti run`. Scripts synchronise through FIFOs; `sleep 100` stands for a rank that is stuck.
#include "cli/shell.hpp"
#include "launch/placement.hpp"

namespace tutti::test {
namespace {

using cli::Cpus;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

TEST(Run, SetsTorchrunsVariables) {
  const Outcome run = shell(
      "tutti run -n 2 -- sh -c 'echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE "
      "$MASTER_ADDR'");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.sorted_lines(), ElementsAre("0 2 0 2 127.0.0.1", "1 2 1 2 127.0.0.1"));
}

TEST(Run, GivesEachJobOneIdAndPort) {
  const std::string script = "tutti run -n 3 -- sh -c 'echo $TUTTI_JOB_ID $MASTER_PORT' | uniq";
  const std::string first = shell(script).output;
  EXPECT_THAT(first, MatchesRegex("[0-9a-f]{32} [0-9]{4,5}\n"));
  EXPECT_NE(first.substr(0, 32), shell(script).output.substr(0, 32));
}

TEST(Run, PassesArgumentsUntouched) {
  EXPECT_EQ(shell("tutti run -n 1 -- printf '<%s>' -n '[a,b]' '' '$x y' -- info").output,
            "<-n><[a,b]><><$x y><--><info>");
  EXPECT_EQ(shell("tutti run -n 1 printf '<%s>' -n '[a,b]' -- info").output,
            "<-n><[a,b]><--><info>");
}

TEST(Run, RefusesBadCommandLines) {
  expect_failure("tutti run -n 2", 2, "No command to run");
  expect_failure("tutti run -n 2 --", 2, "No command to run");
  expect_failure("tutti run -- true", 2, "--ranks is required");
  expect_failure("tutti run -n 129 -- true", 2, "128");
  expect_failure("tutti run -n 2 --lable -- true", 2, "--lable");
  expect_failure("tutti info -- true", 2, "not expected");
  expect_failure("tutti", 2, "Usage");
}

TEST(Run, SaysOnceThatACommandCannotRun) {
  const Outcome run = shell("tutti run -n 4 -- no-such-program");
  EXPECT_EQ(run.status, 127);
  EXPECT_THAT(run.sorted_lines(), ElementsAre(HasSubstr("cannot run \"no-such-program\"")));
  expect_failure("touch plain; tutti run -n 2 -- ./plain", 126, "Permission denied");
}

TEST(Run, GivesInputToRankZeroAlone) {
  EXPECT_EQ(shell("seq 3 | tutti run -n 3 --label -- cat").output, "[0] 1\n[0] 2\n[0] 3\n");
}

TEST(Run, LabelsWholeLinesOnTheirOwnStreams) {
  const Outcome run = shell(R"(
      tutti run -n 2 --label -- sh -c 'printf a; echo oops >&2; printf "b\nend"' 2>errors
      sed 's/$/ on stderr/' errors)");
  EXPECT_THAT(run.sorted_lines(), ElementsAre("[0] ab", "[0] end", "[0] oops on stderr", "[1] ab",
                                              "[1] end", "[1] oops on stderr"));
}

TEST(Run, LosesNoneOfMuchOutput) {
  EXPECT_EQ(
      shell("tutti run -n 3 -l -- seq 99999 | sed -n 's/^.1. //p' | cmp - <(seq 99999)").status, 0);
}

TEST(Run, EndsWhenItsReaderLeaves) {
  EXPECT_THAT(shell("tutti run -n 2 -l -- yes | head -n 1").output, HasSubstr("Broken pipe"));
}

TEST(Run, Labels128RanksWith1024Descriptors) {
  const Outcome run = shell("ulimit -n 1024; tutti run -n 128 -l -- printenv RANK");
  EXPECT_EQ(run.status, 0);
  const auto lines = run.sorted_lines();
  ASSERT_EQ(lines.size(), 128);
  EXPECT_EQ(lines.front(), "[  0] 0");
  EXPECT_EQ(lines.back(), "[127] 127");
}

TEST(Run, NamesTheFailedRankAndEndsTheOthersWithTheirChildren) {
  const Outcome run = shell(R"(mkfifo ready; tutti run -n 2 --grace 0.05 -- bash -c '
      if ((RANK == 1)); then read <ready; exit 7; fi
      trap "" TERM
      setsid sh -c "echo \$\$ >child; echo >ready; exec sleep 100" &
      sleep 100; echo survived'
      status=$?; [[ -e /proc/$(<child) ]] && echo survived; exit $status)");
  EXPECT_EQ(run.status, 7);
  EXPECT_THAT(run.output, AllOf(HasSubstr("rank 1 failed first: it exited with status 7"),
                                HasSubstr("rank 0 had to be ended"), Not(HasSubstr("survived"))));
}

TEST(Run, KeepsGoingIfAskedAndSucceedsIfAnyRankDoes) {
  const Outcome run = shell(R"(mkfifo pid; tutti run -n 2 --grace 0 --keep-going -- bash -c '
      if ((RANK == 0)); then echo $$ >pid; kill -KILL $$; fi
      read peer <pid; while [[ -e /proc/$peer ]]; do :; done
      echo went on')");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.output, AllOf(HasSubstr("went on"), HasSubstr("died of signal 9")));
  EXPECT_EQ(shell("tutti run -n 2 --keep-going -- bash -c 'exit 3'").status, 3);
}

TEST(Run, LetsTheOthersReportFirst) {
  const Outcome run = shell(R"(mkfifo pid; tutti run -n 2 --grace 100 -- bash -c '
      if ((RANK == 0)); then echo $$ >pid; kill -KILL $$; fi
      read peer <pid; while [[ -e /proc/$peer ]]; do :; done
      echo lost my peer; exit 1')");
  EXPECT_EQ(run.status, 128 + SIGKILL);
  EXPECT_THAT(run.output, AllOf(HasSubstr("lost my peer"),
                                HasSubstr("rank 0 failed first: it died of signal 9 (Killed); "
                                          "rank 1 exited with status 1")));
}

TEST(Run, SparesTheShellsOwnChildrenOnFailure) {
  EXPECT_THAT(shell("(exec 2> >(sort); exec tutti run -n 1 -- false)").output,
              HasSubstr("exited with status 1"));
}

TEST(Run, ForwardsSignals) {
  for (const std::string signal : {"TERM", "HUP", "USR1"}) {
    const Outcome run = shell("export SIGNAL=" + signal + R"(; mkfifo ready; exec 3<>ready
        tutti run -n 2 -- bash -c 'trap "echo caught; exit" $SIGNAL; echo >&3
                                   while :; do :; done' &
        read <&3; read <&3; kill -$SIGNAL $!; wait $!)");
    EXPECT_EQ(run.output, "caught\ncaught\n") << signal;
  }
}

TEST(Run, RanksDieWithTheLauncher) {
  const Outcome run = shell(R"(mkfifo alive
      tutti run -n 2 -- sh -c 'echo; exec sleep 100' >alive &
      exec <alive; read; read; kill -KILL $!; timeout 50 cat)");
  EXPECT_EQ(run.status, 0);
}

TEST(Run, BindsRanksWhereInfoSays) {
  const Outcome run = shell(R"(unset OMP_NUM_THREADS
      tutti run -n 2 -- sh -c 'cpus=$(taskset -cp $$); echo "$RANK ${cpus##* } $OMP_NUM_THREADS"' |
        sort >got
      tutti info -n 2 | sed -n 's/^  rank \(.\): CPUs \(.*\), OMP_NUM_THREADS=/\1 \2 /p' |
        while read rank cpus threads; do
          echo "$rank $(taskset -c $cpus sh -c 'taskset -cp $$' | sed 's/.* //') $threads"
        done | diff - got && wc -l <got)");
  EXPECT_EQ(run.output, "2\n");
}

TEST(Run, LeavesAffinityAndThreadsAloneWhenTold) {
  const std::string show = "grep Cpus_allowed_list /proc/self/status";
  EXPECT_EQ(shell("tutti run -n 2 --no-bind -- " + show + " | uniq").output, shell(show).output);
  EXPECT_EQ(shell("OMP_NUM_THREADS=9 tutti run -n 1 -- printenv OMP_NUM_THREADS").output, "9\n");
}

/// Where `ranks` ranks go, given each node's number of cores.
std::vector<Cpus> place(int ranks, const std::vector<int>& node_cores, int threads_per_core = 1) {
  std::vector<cli::NumaNode> nodes;
  int next_core = 0;
  for (const int cores : node_cores) {
    nodes.emplace_back();
    for (int core = 0; core < cores; ++core, ++next_core) {
      Cpus& cpus = nodes.back().cores.emplace_back();
      for (int thread = 0; thread < threads_per_core; ++thread)
        cpus.push_back(next_core + 100 * thread);
    }
  }
  std::vector<Cpus> placed;
  for (const cli::Share& share : cli::share_cores(nodes, ranks)) placed.push_back(share.cpus);
  return placed;
}

TEST(Placement, SharesAreEqualAndStayWithinANode) {
  EXPECT_THAT(place(2, {2, 2}), ElementsAre(Cpus{0, 1}, Cpus{2, 3}));
  EXPECT_THAT(place(3, {4, 4}), ElementsAre(Cpus{0, 1}, Cpus{2, 3}, Cpus{4, 5}));
  EXPECT_THAT(place(2, {1, 4}), ElementsAre(Cpus{1, 2}, Cpus{3, 4}));
  EXPECT_THAT(place(2, {2}, 2), ElementsAre(Cpus{0, 100}, Cpus{1, 101}));
}

TEST(Placement, FewRanksTakeWholeNodes) {
  EXPECT_THAT(place(1, {2, 2}), ElementsAre(Cpus{0, 1, 2, 3}));
  EXPECT_THAT(place(2, {1, 1, 1, 1}), ElementsAre(Cpus{0, 1}, Cpus{2, 3}));
}

TEST(Placement, ManyRanksTakeHardwareThreadsAndThenShareTheirNode) {
  EXPECT_THAT(place(4, {2}, 2), ElementsAre(Cpus{0}, Cpus{100}, Cpus{1}, Cpus{101}));
  EXPECT_THAT(place(5, {2, 2}),
              ElementsAre(Cpus{0, 1}, Cpus{0, 1}, Cpus{0, 1}, Cpus{2, 3}, Cpus{2, 3}));
}

}  // namespace
}  // namespace tutti::test
