// What the tests of recovery do to a rank, and what they look at afterwards.
#pragma once

#include <tutti/recovery.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>

#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

/// Sends this process a signal after a delay, wherever it then is.
class Alarm {
 public:
  Alarm(int signal, Seconds delay) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    const int64_t ns = 1 + std::chrono::duration_cast<std::chrono::nanoseconds>(delay).count();
    const itimerspec when{.it_value = {ns / 1'000'000'000, ns % 1'000'000'000}};
    EXPECT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer_), 0);
    EXPECT_EQ(timer_settime(timer_, 0, &when, nullptr), 0);
  }
  Alarm(const Alarm&) = delete;
  ~Alarm() { timer_delete(timer_); }

  [[nodiscard]] bool has_rung() const {
    itimerspec left{};
    timer_gettime(timer_, &left);
    return left.it_value.tv_sec == 0 && left.it_value.tv_nsec == 0;
  }

 private:
  timer_t timer_{};
};

/// In the letters of ps.
inline std::string state_of(pid_t pid) {
  std::string state;
  std::ifstream("/proc/" + std::to_string(pid) + "/stat") >> state >> state >> state;
  return state;
}

inline void await_state(pid_t pid, const char* wanted) {
  while (state_of(pid) != wanted) sched_yield();
}

/// One rank stops itself, and another wakes it.
struct Sleeper {
  void stop() const {
    *pid = getpid();
    known.count_down();
    std::raise(SIGSTOP);
  }
  void await_stop() const {
    known.wait();
    await_state(*pid, "T");
  }
  void wake() const { kill(*pid, SIGCONT); }

  Shared<std::atomic<pid_t>> pid;
  Latch known{1};
};

/// SplitMix64: the same numbers on every platform, and quick without optimisation.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint32_t below(uint32_t bound) {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<uint32_t>((bits ^ bits >> 31) % bound);
  }
  bool one_in(uint32_t odds) { return below(odds) == 0; }
  /// Short spans are as likely as long ones, over a range of 1 to 256.
  Seconds up_to(Seconds most) { return most * below(1000) / (1000 << below(9)); }

 private:
  uint64_t state_;
};

/// Replaces `comm` with what a shrink gives, which is null after a failure.
inline tutti_status replace_by_shrink(tutti_comm*& comm, tutti_shrink_options options = {}) {
  options.struct_size = sizeof options;
  tutti_comm* child = nullptr;
  const tutti_status status = tutti_comm_shrink(comm, &options, &child);
  EXPECT_OK(tutti_comm_destroy(comm));
  comm = child;
  return status;
}

inline Ints parent_ranks(const tutti_comm* comm) {
  Ints ranks(std::max(0, tutti_comm_size(comm)));
  for (int rank = 0; rank < std::ssize(ranks); ++rank)
    ranks[rank] = tutti_comm_parent_rank(comm, rank);
  return ranks;
}

/// The entries of a folder whose targets, if they are links, start with `prefix`.
inline size_t count_entries(const char* folder, const char* prefix = "") {
  size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::error_code not_a_link;
    count += std::filesystem::read_symlink(entry, not_a_link).string().starts_with(prefix) ? 1 : 0;
  }
  return count;
}

inline size_t count_mappings(const char* containing = "") {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find(containing) != std::string::npos ? 1 : 0;
  }
  return count;
}

/// A thread that has been joined is listed for a moment longer.
inline size_t count_threads(size_t expected) {
  const auto deadline = Clock::now() + kPromptly;
  size_t count = 0;
  while ((count = count_entries("/proc/self/task")) > expected && Clock::now() < deadline) {
    sched_yield();
  }
  return count;
}

inline uint64_t number_in(const char* variable, uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

}  // namespace tutti::test
