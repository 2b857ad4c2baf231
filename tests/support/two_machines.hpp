// Two network namespaces that the test makes, and that reach nothing but each other.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "support/ranks.hpp"

namespace tutti::test {

/// Two machines, 'a' and 'b', and a cable that leads nowhere else. It leaves its maker on 'a'.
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
  /// A firewall on each machine answers the other's packets with a reset.
  [[nodiscard]] bool reject() const {
    const std::string rule =
        "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; "
        "add rule ip t c iifname cable tcp flags & rst == 0 reject with tcp reset'";
    return run('a', rule) && run('b', rule);
  }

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

 private:
  [[nodiscard]] bool address_frames(const std::string& a, const std::string& b) const {
    return run('a', "ip neighbour replace 192.0.2.2 dev cable lladdr 2:0:0:0:0:" + b) &&
           run('b', "ip neighbour replace 192.0.2.1 dev cable lladdr 2:0:0:0:0:" + a);
  }

  int a_ = -1;
  int b_ = -1;
  bool works_ = false;
};

class OnTwoMachines : public ::testing::Test {
 protected:
  void SetUp() override {
    if (run_forked(1, [](int) { _exit(TwoMachines().works() ? 0 : 1); }).front() != Passed()) {
      GTEST_SKIP() << "needs ip, and the right to make network namespaces";
    }
  }

  static void on_two_machines(const std::function<void(const TwoMachines&)>& body) {
    expect_all_passed(run_forked(1, [&](int) { body(TwoMachines()); }));
  }
};

}  // namespace tutti::test
