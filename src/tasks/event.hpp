#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/stream_scope.hpp"
#include "base/types.hpp"

namespace tutti {

/// A point in some stream's work, which others can wait for. It may be recorded many times: each
/// record is a mark, and each wait is matched with one mark when it is queued.
class Event {
 public:
  struct Mark {
    bool recorded = false;  ///< else only waits hold it so far
    /// Set after the two below, which whoever sees it may then read without the mutex.
    std::atomic<bool> reached{false};
    Time time;
    std::optional<Error> failure;
    LongestWait longest_wait;
  };
  using MarkPtr = std::shared_ptr<Mark>;

  Event(std::string name, bool paired) : name_(std::move(name)), paired_(paired) {}

  const std::string& name() const { return name_; }
  bool paired() const { return paired_; }

  // In the order of queuing.
  MarkPtr queue_record();
  MarkPtr queue_wait();
  void reset();
  /// Fails the waits that have no record, since none can come any more.
  void abandon();

  // In the order of running.
  /// `failure` is null unless the record was skipped. Only the first call on a mark counts,
  /// and no two may overlap.
  void reach(Mark& mark, const Error* failure);
  /// Throws the mark's failure, or a timeout that names `waiter`.
  void await(Mark& mark, double timeout, const std::string& waiter);

  tutti_event_state state() const;
  /// The latest record, if any was ever queued.
  MarkPtr latest() const;
  /// When that was reached. Throws if it has not been.
  Time time() const;

 private:
  void sleep_until_reached(Mark& mark, double timeout, const std::string& waiter);

  std::string name_;
  bool paired_;
  // Running a record or a wait touches no line that queuing one writes, unless somebody must sleep.
  alignas(kCacheLine) std::atomic<int> sleepers_{0};
  std::condition_variable reached_;

  alignas(kCacheLine) mutable std::mutex mutex_;
  MarkPtr latest_;
  std::deque<MarkPtr> open_;   // records that waits can still match, oldest first
  size_t settled_ = 0;         // more of those, older yet, that were reached and need no keeping
  std::deque<MarkPtr> early_;  // marks that waits have made, for the next records to take
  size_t retired_early_ = 0;   // how many of those a reset has retired
  bool waited_ = false;        // since the last reset
};

}  // namespace tutti
