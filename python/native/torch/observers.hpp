// What PyTorch has asked to be told about a backend's calls. It lasts through reconfigurations.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>

namespace tutti::python {

class Observers {
 public:
  using Clock = std::chrono::steady_clock;
  using Hook = std::function<void()>;

  void enable_timing() { is_timing_ = true; }
  bool is_timing() const { return is_timing_; }

  /// For a call that ends now. A collective's wait behind earlier ones does not count.
  float milliseconds_since(Clock::time_point issued, bool is_collective) {
    const Clock::time_point now = Clock::now();
    if (is_collective) issued = std::min(now, std::max(issued, last_end_.exchange(now)));
    return std::chrono::duration<float, std::milli>(now - issued).count();
  }

  // A hook that is written in Python takes the GIL even to be copied, so they are shared instead.

  void add_abort_hook(int64_t id, Hook hook) {
    auto shared = std::make_shared<Hook>(std::move(hook));
    const std::lock_guard lock(mutex_);
    hooks_[id].swap(shared);
  }

  void remove_abort_hook(int64_t id) {
    Hooks::node_type removed;
    const std::lock_guard lock(mutex_);
    removed = hooks_.extract(id);
  }

  /// Each thread that is about to report a failure calls this, since its process may end next.
  void run_abort_hooks() const {
    std::unique_lock lock(mutex_);
    const Hooks hooks = hooks_;
    lock.unlock();
    for (const auto& [id, hook] : hooks) {
      try {
        (*hook)();
      } catch (const std::exception&) {
        continue;  // the failure itself matters more
      }
    }
  }

 private:
  using Hooks = std::map<int64_t, std::shared_ptr<Hook>>;

  std::atomic<bool> is_timing_{false};
  std::atomic<Clock::time_point> last_end_{Clock::time_point()};
  mutable std::mutex mutex_;
  Hooks hooks_;
};

}  // namespace tutti::python
