// Measures how long ranks take to notice an event. It prints the worst case and judges nothing,
// since the machine that runs the tests may be busy.
#pragma once

#include <atomic>
#include <cstdio>
#include <string>
#include <utility>

#include "support/ranks.hpp"

namespace tutti::test {

class Latency {
 public:
  explicit Latency(std::string event) : event_(std::move(event)) {}
  ~Latency() { std::printf("Noticing %s took at most %.1f ms\n", event_.c_str(), 1e3 * *worst_); }

  /// The last call before effect() counts.
  void cause() const { *caused_ = now(); }

  void effect() const {
    const double delay = now() - *caused_;
    double worst = *worst_;
    while (delay > worst && !worst_->compare_exchange_weak(worst, delay)) {
    }
  }

 private:
  static double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

  std::string event_;
  Shared<std::atomic<double>> caused_;
  Shared<std::atomic<double>> worst_;
};

}  // namespace tutti::test
