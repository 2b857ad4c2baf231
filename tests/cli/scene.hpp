// A job whose ranks are processes, and one more process that looks at it from outside.
#pragma once

#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/shell.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

struct Cast {
  int size = 2;
  int ranks_per_host = TUTTI_MAX_RANKS_PER_HOST;
  std::string name = "grads";
  std::function<void()> prepare = {};  ///< runs in each rank's process, before it joins
};

class Scene {
 public:
  /// Ranks that get through `body` stay, with their communicator. All are killed in the end.
  static void play(const Cast& cast, const RankBody& body,
                   const std::function<void(const Scene&)>& observe) {
    const Scene scene(cast.size);
    const tutti_unique_id id = new_id();
    const std::vector<Exit> exits = run_forked(cast.size + 1, [&](int index) {
      if (index < cast.size) return scene.be_rank(cast, id, index, body);
      scene.joined_.wait();
      observe(scene);
      // All are stopped first, or one could see another die and fail its call.
      for (const int number : {SIGSTOP, SIGKILL}) {
        for (int rank = 0; rank < cast.size; ++rank) scene.signal(rank, number);
      }
    });
    std::vector<Exit> expected(cast.size, KilledBy(SIGKILL));
    expected.push_back(Passed());
    EXPECT_EQ(exits, expected);
  }

  int pid(int rank) const { return (*pids_)[rank]; }
  void signal(int rank, int number) const { kill(pid(rank), number); }

  /// Runs `tutti inspect` on rank 0's process.
  Outcome inspect(const std::string& flags = "") const {
    return shell("tutti inspect " + flags + ' ' + std::to_string(pid(0)));
  }

  /// Rank 0's first communicator, once `holds` is true of it.
  nlohmann::json await(const std::function<bool(const nlohmann::json&)>& holds) const {
    for (const auto deadline = Clock::now() + 3 * kPromptly;;
         std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      const Outcome outcome = inspect("--json");
      nlohmann::json view = nlohmann::json::parse(outcome.output)["jobs"][0]["communicators"][0];
      if (holds(view)) return view;
      if (Clock::now() < deadline) continue;
      ADD_FAILURE() << "it never came true of: " << outcome.output;
      return view;
    }
  }
  nlohmann::json await_verdict(const std::string& verdict) const {
    SCOPED_TRACE(verdict);
    return await([&](const nlohmann::json& view) { return view["verdict"] == verdict; });
  }

 private:
  explicit Scene(int size) : joined_(size) {}

  void be_rank(const Cast& cast, const tutti_unique_id& id, int rank, const RankBody& body) const {
    if (cast.prepare) cast.prepare();
    const std::string host = std::to_string(rank / cast.ranks_per_host);
    tutti_comm_options options = options_for(id, rank, cast.size);
    options.name = cast.name.c_str();
    options.host = host.c_str();
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    (*pids_)[rank] = getpid();
    joined_.count_down();
    body(comm);
    for (;;) pause();
  }

  Shared<std::array<std::atomic<int>, 16>> pids_;
  Latch joined_;
};

/// Quotes, a backslash, a line break, a terminal's escapes in both forms, and a byte of no UTF-8.
inline const std::string kAwkwardName = "a\"b\\c\n\x1b[2J\xc2\x9b\xff\xc3\xa9";
/// As JSON carries it.
inline const std::string kAwkwardNameMended = "a\"b\\c\n\x1b[2J\xc2\x9b\xef\xbf\xbd\xc3\xa9";

}  // namespace tutti::test
