#pragma once

#include <atomic>
#include <stdexcept>

#include "algorithms/tuning.hpp"
#include "bench/case.hpp"
#include "tune/search.hpp"

namespace tutti::tune {

/// Set it on any rank, and all throw Interrupted from their next sample.
inline std::atomic<int> stop_signal{0};

struct Interrupted : std::runtime_error {
  explicit Interrupted(int number) : std::runtime_error("interrupted"), signal(number) {}
  int signal;
};

/// Times and verifies the calls of one range of sizes. Every rank makes the same calls of it.
class Stopwatch {
 public:
  /// `range` has no choice yet. The default is what `others` and the built-in rows give for it.
  Stopwatch(tutti_comm* comm, tutti_dtype dtype, const Tuning& others, TuningRow range);
  Stopwatch(const Stopwatch&) = delete;

  /// For the high end.
  Choice default_choice();
  /// The tunable choices that fit, apart from those that are hopeless or would run alike.
  std::vector<Choice> candidates() const;
  /// A Sampler. The time is the slowest rank's. It throws on all ranks if any has a wrong result,
  /// or ran another algorithm.
  double sample(std::optional<Choice> choice, End end);

 private:
  void select(std::optional<Choice> choice);
  Choice selected(End end) const;
  double time(End end, int calls);

  tutti_comm* comm_;
  tutti_dtype dtype_;
  const Tuning& others_;
  TuningRow range_;
  bench::Pattern pattern_;
  std::array<bench::Workload, 2> workloads_;  // by end
  bench::Buffer in_;
  bench::Buffer out_;
  std::array<bench::Case, 2> cases_;
  std::array<int, 2> calls_{};  // in a sample; 0 until known
};

}  // namespace tutti::tune
