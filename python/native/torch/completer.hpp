// The threads that complete futures.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "../common.hpp"

namespace tutti::python {

/// Waits for transfers and then runs their futures' callbacks, which may block on anything.
///
/// Collectives finish in order, so only the earliest needs a waiter. Each message has its own, and
/// so has each running callback. Threads start on demand, and end when they have long been idle.
class Completer : public std::enable_shared_from_this<Completer> {
 public:
  /// Neither function may throw.
  struct Job {
    std::function<void()> await;
    std::function<void()> complete;
  };

  /// `sequence` is the collective's place in its group's order, or 0 if the job has no such place.
  void add(uint64_t sequence, Job job) {
    std::unique_lock lock(mutex_);
    // Nobody will wait for a daemon thread's later jobs. Their callbacks must not run on a thread
    // that Python does not know, which would enter an interpreter that has been freed.
    if (exiting_ && !is_main_thread() && serving_ == nullptr) {
      lock.unlock();
      job.await();
      return job.complete();
    }
    queued_.emplace(sequence, std::move(job));
    ++unfinished_;
    dispatch();
  }

  static void prepare_for_exit() { exiting_ = true; }

  /// Whether all jobs ended in time. A callback that asks is not kept waiting for itself.
  bool finish_within(std::chrono::duration<double> time) {
    std::unique_lock lock(mutex_);
    const size_t own = serving_ == this ? 1 : 0;
    return job_ended_.wait_for(lock, time, [&] { return unfinished_ <= own; });
  }

 private:
  static constexpr std::chrono::seconds kIdleFor{5};

  bool runnable() const {
    return !queued_.empty() && (awaited_.empty() || queued_.begin()->first < *awaited_.begin());
  }

  void dispatch() {
    if (!runnable()) return;
    if (idle_ != 0) return job_ready_.notify_one();
    // Detached: the last reference to a group may be dropped by a callback, or with the GIL held.
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
    ++idle_;
  }

  void pass_on() {
    try {
      dispatch();
    } catch (const std::system_error&) {
      return;  // out of threads, so this one takes the next job later
    }
  }

  void serve() {
    pthread_setname_np(pthread_self(), "tutti-future");
    serving_ = this;
    std::unique_lock lock(mutex_);
    while (job_ready_.wait_for(lock, kIdleFor, [&] { return runnable(); })) {
      auto next = queued_.extract(queued_.begin());
      if (next.key() != 0) awaited_.insert(next.key());
      --idle_;
      pass_on();
      lock.unlock();
      next.mapped().await();

      lock.lock();
      awaited_.erase(next.key());
      pass_on();
      lock.unlock();
      next.mapped().complete();
      next = {};  // unlocked, because dropping a tensor may take the GIL

      lock.lock();
      ++idle_;
      --unfinished_;
      job_ended_.notify_all();
    }
    --idle_;
  }

  static inline std::atomic<bool> exiting_{false};
  static inline thread_local const Completer* serving_ = nullptr;

  std::mutex mutex_;
  std::condition_variable job_ready_;
  std::condition_variable job_ended_;
  std::multimap<uint64_t, Job> queued_;
  std::set<uint64_t> awaited_;
  size_t idle_ = 0;
  size_t unfinished_ = 0;
};

}  // namespace tutti::python
