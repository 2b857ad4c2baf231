// Lets a thread that runs a stream's tasks learn how long others are willing to wait for them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

namespace tutti {

/// The longest time limit that a wait for some piece of work has had. Where it is longer than the
/// work's own timeout it replaces that, or the work would fail before the wait had run out.
class LongestWait {
 public:
  /// An infinite wait has no limit of its own, so it leaves the work's timeout as it is.
  void note(double limit) {
    if (std::isfinite(limit)) raise(limit);
  }
  void raise(double to) {
    double seen = seconds();
    while (to > seen && !seconds_.compare_exchange_weak(seen, to)) {
    }
  }
  double seconds() const { return seconds_.load(std::memory_order_relaxed); }

 private:
  std::atomic<double> seconds_{0};
};

/// Notes, while it lives, that this thread runs tasks of a stream. Scopes nest, since a task may
/// synchronise another stream, and the threads that help with a graph continue its scope.
class StreamScope {
 public:
  class Source {
   public:
    /// The least timeout that the running task is owed. Only its scope's threads may ask.
    virtual double least_timeout() const = 0;

   protected:
    ~Source() = default;
  };

  /// `stream` is null for a helper.
  StreamScope(const Source* stream, const StreamScope* outer)
      : stream_(stream), outer_(outer), before_(std::exchange(current_, this)) {}
  StreamScope(const StreamScope&) = delete;
  ~StreamScope() { current_ = before_; }

  static const StreamScope* current() { return current_; }
  static bool serves(const Source* stream) {
    const StreamScope* scope = current_;
    while (scope != nullptr && scope->stream_ != stream) scope = scope->outer_;
    return scope != nullptr;
  }

  /// For whatever this thread waits for on its streams' behalf. It is 0 outside a stream.
  static double least_timeout() {
    double seconds = 0;
    for (const StreamScope* scope = current_; scope != nullptr; scope = scope->outer_) {
      if (scope->stream_ != nullptr) seconds = std::max(seconds, scope->stream_->least_timeout());
    }
    return seconds;
  }

 private:
  static inline thread_local const StreamScope* current_ = nullptr;
  const Source* stream_;
  const StreamScope* outer_;
  const StreamScope* before_;
};

}  // namespace tutti
