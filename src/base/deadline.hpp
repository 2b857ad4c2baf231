// Time limits that stand still while the process is suspended, as by Ctrl-Z or `scontrol suspend`.
// Its peers were most likely suspended with it, so that time is no fault of theirs.
#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.hpp"

namespace tutti {

/// Adds up the time between looks. Nothing tells a process that it was suspended, so a long gap is
/// taken for that, and counts only in part.
class RunningTime {
 public:
  static constexpr double kLongestGap = 0.5;

  explicit RunningTime(Time start, double longest_gap = kLongestGap)
      : last_look_(start), longest_gap_(longest_gap) {}

  double look(Time time) {
    seconds_ += std::min(seconds_between(last_look_, time), longest_gap_);
    last_look_ = time;
    return seconds_;
  }
  /// At the last look.
  double seconds() const { return seconds_; }
  /// When to look again, so that all the time counts, and `limit` is not overrun.
  Time next_look(double limit) const {
    return after(std::min(limit - seconds_, longest_gap_ / 2), last_look_);
  }

 private:
  Time last_look_;
  double longest_gap_;
  double seconds_ = 0;
};

/// A limit on running time from now on. A waiter must not sleep beyond next_look().
class Deadline {
 public:
  /// `seconds` may be infinite. A suspension uses up a quarter of it at most, or two ticks.
  explicit Deadline(double seconds)
      : limit_(seconds),
        running_(now(), std::clamp(seconds / 4, kTwoTicks, RunningTime::kLongestGap)) {}
  explicit Deadline(std::chrono::duration<double> span) : Deadline(span.count()) {}

  bool has_passed() { return seconds_left() <= 0; }
  double seconds_left() { return limit_ - running_.look(now()); }
  Time next_look() const { return running_.next_look(limit_); }

 private:
  static constexpr double kTwoTicks = std::chrono::duration<double>(2 * kTick).count();

  double limit_;
  RunningTime running_;
};

/// When a waiter next looks at its deadline, and at whatever else may end its wait.
inline Time next_tick(const Deadline& deadline) {
  return std::min(deadline.next_look(), now() + kTick);
}

/// Measures how long something has stood still, by looking at it now and then.
class StallClock {
 public:
  double seconds_at(uint64_t progress, Time time) {
    if (!running_ || progress != seen_) running_.emplace(time);
    seen_ = progress;
    return running_->look(time);
  }
  void stop() { running_.reset(); }
  /// At the last look.
  double seconds() const { return running_ ? running_->seconds() : 0; }

 private:
  std::optional<RunningTime> running_;
  uint64_t seen_ = 0;
};

}  // namespace tutti
