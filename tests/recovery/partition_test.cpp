// Shrinking between two network namespaces, whose link is cut and mended.
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "recovery/faults.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

constexpr double kCutOffAfter = 1.5;

// Two machines, 'a' and 'b', and a cable that leads nowhere else. It leaves its maker on 'a'.
class TwoMachines {
 public:
  TwoMachines() {
    for (int* machine : {&b_, &a_}) {
      if (unshare(CLONE_NEWNET) != 0) return;
      *machine = open("/proc/self/ns/net", O_RDONLY);
    }
    const std::string b = "/proc/self/fd/" + std::to_string(b_);
    const std::string up = " dev cable; ip link set lo up; ip link set cable up";
    works_ = run('a',
                 "ip link add cable address 2:0:0:0:0:a type veth peer name cable address "
                 "2:0:0:0:0:b netns " +
                     b) &&
             run('a', "ip address add 192.0.2.1/24" + up) &&
             run('b', "ip address add 192.0.2.2/24" + up) && mend();
  }

  [[nodiscard]] bool works() const { return works_; }
  /// Frames go to a card that does not exist, so neither side is told.
  [[nodiscard]] bool cut() const { return address_frames("c", "c"); }
  [[nodiscard]] bool mend() const { return address_frames("a", "b"); }

  /// A letter for each rank's machine. Rank 0's is 'a'.
  [[nodiscard]] Job job(const std::string& letters) const {
    return {.size = static_cast<int>(letters.size()),
            .limit = kTimeout,
            .prepare = [this, letters](tutti_comm_options& options) {
              EXPECT_TRUE(enter(letters[options.rank]));
              options.local_size =
                  static_cast<int>(std::ranges::count(letters, letters[options.rank]));
            }};
  }

 private:
  [[nodiscard]] bool enter(char machine) const {
    return setns(machine == 'a' ? a_ : b_, CLONE_NEWNET) == 0;
  }

  [[nodiscard]] bool run(char machine, const std::string& commands) const {
    const auto body = [&](int) {
      const std::string script = "PATH=$PATH:/usr/sbin:/sbin; " + commands;
      if (enter(machine)) execl("/bin/sh", "sh", "-ec", script.c_str(), nullptr);
      _exit(1);
    };
    return run_forked(1, body).front() == Passed();
  }

  [[nodiscard]] bool address_frames(const std::string& a, const std::string& b) const {
    return run('a', "ip neighbour replace 192.0.2.2 dev cable lladdr 2:0:0:0:0:" + b) &&
           run('b', "ip neighbour replace 192.0.2.1 dev cable lladdr 2:0:0:0:0:" + a);
  }

  int a_ = -1;
  int b_ = -1;
  bool works_ = false;
};

class Partition : public ::testing::Test {
 protected:
  void SetUp() override {
    if (run_forked(1, [](int) { _exit(TwoMachines().works() ? 0 : 1); }).front() != Passed()) {
      GTEST_SKIP() << "needs ip, and the right to make network namespaces";
    }
  }

  static void on_two_machines(const std::function<void(const TwoMachines&)>& body) {
    expect_all_passed(run_forked(1, [&](int) { body(TwoMachines()); }));
  }

  static void expect_winners(const std::string& letters, const Ints& winners) {
    on_two_machines([&](const TwoMachines& machines) {
      const Latch joined(static_cast<int>(letters.size()));
      const Latch is_cut(1);
      expect_ranks_pass(machines.job(letters), [&](tutti_comm*& comm) {
        const int me = tutti_comm_rank(comm);
        joined.arrive_and_wait();
        if (me == 0) {
          EXPECT_TRUE(machines.cut());
          is_cut.count_down();
        }
        is_cut.wait();
        const tutti_status status = replace_by_shrink(comm, {.timeout = kCutOffAfter});
        if (std::ranges::count(winners, me) == 0) {
          EXPECT_ERROR(status, TUTTI_ERROR_EXCLUDED, {"cut off from"});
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

// The winners have destroyed the parent by then. Its closed ports would look like their deaths.
TEST_F(Partition, ThatHealsMakesNoSecondJob) {
  on_two_machines([](const TwoMachines& machines) {
    const Latch joined(3);
    const Latch is_cut(1);
    const Latch shrunk(2);
    const Latch told(1);
    expect_ranks_pass(machines.job("aab"), [&](tutti_comm*& comm) {
      const int me = tutti_comm_rank(comm);
      joined.arrive_and_wait();
      if (me == 2) {
        EXPECT_TRUE(machines.cut());
        is_cut.count_down();
        shrunk.wait();
        EXPECT_TRUE(machines.mend());
        EXPECT_ERROR(replace_by_shrink(comm), TUTTI_ERROR_EXCLUDED, {"gone on without rank 2"});
        return told.count_down();
      }
      is_cut.wait();
      ASSERT_OK(replace_by_shrink(comm, {.timeout = kCutOffAfter}));
      ASSERT_OK(replace_by_shrink(comm));  // the duty to answer is handed down
      shrunk.count_down();
      told.wait();
      expect_usable(comm);
    });
  });
}

TEST_F(Partition, IsNotSuspectedWhenAMachinesRanksAllDie) {
  on_two_machines([](const TwoMachines& machines) {
    const Latch joined(5);
    const Latch gathered(4);
    const auto exits = run_ranks(machines.job("abaab"), [&](tutti_comm*& comm) {
      const int me = tutti_comm_rank(comm);
      joined.arrive_and_wait();
      if (me == 0) std::raise(SIGKILL);
      ASSERT_OK(replace_by_shrink(comm));  // now led from the other machine
      EXPECT_EQ(gather_all(comm, me), (Ints{1, 2, 3, 4}));
      gathered.arrive_and_wait();
      if (me == 2 || me == 3) std::raise(SIGKILL);
      ASSERT_OK(replace_by_shrink(comm));
      EXPECT_EQ(gather_all(comm, me), (Ints{1, 4}));
    });
    const Exit killed = KilledBy(SIGKILL);
    EXPECT_EQ(exits, (std::vector{killed, Passed(), killed, killed, Passed()}));
  });
}

}  // namespace
}  // namespace tutti::test
