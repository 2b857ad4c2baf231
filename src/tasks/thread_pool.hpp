#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tutti {

/// Threads for a graph's parallel branches. A job never waits behind another, since that one may
/// be blocked on it: if no thread is idle, there is a new one.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  void run(std::function<void()> job);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::thread> threads_;
  size_t busy_ = 0;
  bool closing_ = false;
};

}  // namespace tutti
