#pragma once

#include <cmath>
#include <optional>

#include "base/backoff.hpp"
#include "base/error.hpp"

namespace tutti::launch {

/// The lock under which the threads of one run of a list wait for each other, and its first
/// failure, which ends all their waits. Methods that take a Lock need it held.
class Monitor {
 public:
  using Lock = std::unique_lock<std::mutex>;

  explicit Monitor(double timeout) : timeout_(timeout) {}

  Lock lock() { return Lock(mutex_); }

  void changed(const Lock& /*lock*/) {
    ++changes_;
    changed_.notify_all();
  }

  /// Returns the first failure, which may be an earlier one.
  Error fail(const Error& error) {
    const Lock held = lock();
    const Error& first = failure_ ? *failure_ : failure_.emplace(error);
    changed(held);
    return first;
  }

  void check(const Lock& /*lock*/) const {
    if (failure_) throw Error(*failure_);
  }

  /// While a server has a call, the communicator's timeout governs, not ours.
  void count_calls(const Lock& lock, int more) {
    calls_ += more;
    changed(lock);
  }

  /// For a server, whose kernels may compute for as long as they like.
  void wait_for_work(Lock& lock, const auto& ready) {
    wait_for_thread(lock, changed_, INFINITY, [&] { return failure_ || ready(); });
    check(lock);
  }

  /// For a worker. It never fails while a server has a call, whose buffers the worker might free.
  void wait(Lock& lock, const auto& ready, const auto& name_awaited) {
    while (!ready()) {
      if (calls_ == 0) check(lock);
      const uint64_t seen = changes_;
      if (wait_for_thread(lock, changed_, timeout_, [&] { return changes_ != seen; })) continue;
      if (calls_ != 0) continue;
      failure_.emplace(TUTTI_ERROR_TIMEOUT,
                       fmt::format("a worker waited {} s for {}.", timeout_, name_awaited()));
      changed(lock);
    }
  }

 private:
  double timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t changes_ = 0;
  int calls_ = 0;
  std::optional<Error> failure_;
};

}  // namespace tutti::launch
