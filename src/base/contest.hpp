#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace tutti {

/// Finds the fastest of a few ways to do a recurring job, by timing some of the real jobs.
///
/// The winner serves untimed for a while. Then it meets each other way in bouts of one job each,
/// until one of the two has won twice, so that a single interrupt or page fault decides nothing.
/// The contest repeats for good, because a hypervisor or the scheduler may move a rank at any time.
class Contest {
 public:
  /// Way 0 serves first. At least `least_rest` jobs go untimed between two contests.
  Contest(uint8_t ways, uint32_t least_rest)
      : ways_(ways), least_rest_(least_rest), rest_(least_rest / 8) {}

  unsigned winner() const { return winner_; }
  /// The way in which to do the next job.
  unsigned next() const { return winners_cost_ != 0 ? rival_ : winner_; }
  /// Whether the next job must be timed and reported. If not, it must be counted.
  bool is_on() const { return rest_ == 0; }

  void count() {
    if (--rest_ == 0 && now() < resumes_) rest_ = least_rest_;
  }

  /// A job that was done in `way` took `seconds`. It is judged by its `cost`, which is above 0.
  /// Jobs may overlap, so one that the contest is no longer waiting for is ignored.
  void report(unsigned way, double seconds, double cost) {
    if (!is_on() || way != next()) return;
    shortest_ = std::min(shortest_, seconds);
    if (winners_cost_ == 0) {
      winners_cost_ = cost;
      return;
    }
    ++(cost < winners_cost_ ? rivals_bouts_ : winners_bouts_);
    winners_cost_ = 0;
    if (winners_bouts_ == 2 || rivals_bouts_ == 2) end_match();
  }

 private:
  // A contest wastes about as much time as 8 jobs take, so this keeps it under 0.5% of a run.
  static constexpr double kRestInJobs = 2048;
  static constexpr double kLongestRestSeconds = 60;

  void end_match() {
    if (rivals_bouts_ == 2) winner_ = rival_;
    winners_bouts_ = rivals_bouts_ = 0;
    if (++matches_ < ways_ - 1) {
      rival_ = (rival_ + 1) % ways_;
      return;
    }
    matches_ = 0;
    rival_ = (winner_ + 1) % ways_;
    rest_ = least_rest_;
    resumes_ = after(std::min(shortest_ * kRestInJobs, kLongestRestSeconds));
    shortest_ = kLongestRestSeconds;
  }

  uint8_t ways_;
  uint8_t winner_ = 0;
  uint8_t rival_ = 1;
  uint8_t matches_ = 0;
  uint8_t winners_bouts_ = 0;
  uint8_t rivals_bouts_ = 0;
  uint32_t least_rest_;
  uint32_t rest_;
  double winners_cost_ = 0;  // in this bout; 0 until it has had its turn
  double shortest_ = kLongestRestSeconds;
  Time resumes_;
};

}  // namespace tutti
