#include "tasks/thread_pool.hpp"

#include "base/thread.hpp"

namespace tutti {

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (busy_ + jobs_.size() >= threads_.size()) {
    threads_.reserve(threads_.size() + 1);
    threads_.push_back(start_background_thread("tutti-graph", [this] { serve(); }));
  }
  jobs_.push_back(std::move(job));
  wanted_.notify_one();
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    wanted_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    ++busy_;
    lock.unlock();
    job();
    lock.lock();
    --busy_;
  }
}

}  // namespace tutti
