// A forked child inherits our objects but not our threads or our place in the job.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace tutti {

/// How many forks lie between the first process and this one.
inline std::atomic<uint32_t> fork_generation{0};

/// Makes sure that forks are counted, and that children close our descriptors.
void watch_forks();

/// Tells an object whether it was made by this process.
class ForkGuard {
 public:
  ForkGuard() { watch_forks(); }
  bool inherited() const { return generation_ != fork_generation.load(std::memory_order_relaxed); }

 private:
  uint32_t generation_ = fork_generation.load(std::memory_order_relaxed);
};

/// This process's one T. A forked child makes its own, because the parent's may be locked. None
/// is ever destroyed, so threads may use it while the process exits.
template <class T>
T& per_process() {
  struct Holder {
    ForkGuard fork_guard;
    Holder* parents = nullptr;  // keeps it reachable for leak checkers
    T value;
  };
  static std::atomic<Holder*> current{nullptr};
  Holder* holder = current.load(std::memory_order_acquire);
  if (holder != nullptr && !holder->fork_guard.inherited()) return holder->value;
  auto fresh = std::make_unique<Holder>();
  fresh->parents = holder;
  if (current.compare_exchange_strong(holder, fresh.get())) holder = fresh.release();
  return holder->value;
}

}  // namespace tutti
