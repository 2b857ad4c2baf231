#pragma once

#include <sched.h>

#include <cmath>
#include <condition_variable>
#include <mutex>

#include "base/deadline.hpp"

namespace tutti {

/// Tells the core that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Spins that take a few microseconds: long enough for a peer that is on time.
inline constexpr unsigned kShortWaitSpins = 128;

/// The stages of a wait: spin briefly, then yield, then sleep.
class Backoff {
 public:
  /// With more busy threads than cores, spinning only delays the thread that we wait for.
  explicit Backoff(bool oversubscribed) : oversubscribed_(oversubscribed) {}

  void reset() { waiting_ = false; }

  /// Lets a moment pass. Returns false, at once, when it is time to sleep instead.
  bool pause(Time time) {
    if (!waiting_) since_ = time;
    waiting_ = true;
    if (time - since_ >= kYieldUntil) return false;
    if (oversubscribed_ || time - since_ >= kSpinUntil) {
      sched_yield();
    } else {
      relax();
    }
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kSpinUntil{5};
  static constexpr std::chrono::microseconds kYieldUntil{2000};

  bool oversubscribed_;
  bool waiting_ = false;
  Time since_;
};

/// Waits for another thread of this process, which may well need our core: so it yields for a
/// moment, and then sleeps. Says whether `ready` came true within `seconds` of running time.
template <class Ready>
bool wait_for_thread(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                     double seconds, Ready ready) {
  constexpr std::chrono::microseconds kYieldFor{50};
  if (ready()) return true;
  Deadline deadline(seconds);
  for (const Time until = std::min(deadline.next_look(), now() + kYieldFor);
       !ready() && now() < until;) {
    lock.unlock();
    sched_yield();
    lock.lock();
  }
  if (std::isinf(seconds)) changed.wait(lock, ready);
  while (!changed.wait_until(lock, deadline.next_look(), ready)) {
    if (deadline.has_passed()) return false;
  }
  return true;
}

}  // namespace tutti
