#pragma once

#include <cmath>

#include "tasks/graph_schedule.hpp"

namespace tutti {

/// Runs a schedule's nodes as their predecessors finish. A thread that takes one while more are
/// ready summons one other, so there are only as many threads as there are nodes that keep them
/// busy.
class GraphExecutor : public std::enable_shared_from_this<GraphExecutor> {
 public:
  GraphExecutor(const GraphSchedule& schedule, ThreadPool& thread_pool,
                std::function<void(tutti_node)> visit, std::function<void()> on_error)
      : schedule_(schedule),
        thread_pool_(thread_pool),
        visit_(std::move(visit)),
        on_error_(std::move(on_error)),
        left_(schedule.steps.size()) {
    for (const GraphSchedule::Step& step : schedule.steps) {
      if (step.predecessors == 0) ready_.push_back(waiting_for_.size());
      waiting_for_.push_back(step.predecessors);
    }
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (left_ != 0) {
      wait_for_thread(lock, changed_, INFINITY, [&] { return left_ == 0 || !ready_.empty(); });
      work(lock);
    }
  }

 private:
  void work(std::unique_lock<std::mutex>& lock) {
    while (!ready_.empty()) {
      const tutti_node node = ready_.front();
      ready_.pop_front();
      if (!ready_.empty() && !summoned_) summon();
      lock.unlock();
      visit_(node);
      lock.lock();
      for (const tutti_node next : schedule_.steps[node].successors) {
        if (--waiting_for_[next] == 0) ready_.push_back(next);
      }
      if (--left_ == 0 || ready_.size() > 1) changed_.notify_one();
    }
  }

  // A helper that comes after the end finds nothing ready, and touches nothing but this object.
  void summon() {
    try {
      thread_pool_.run([self = shared_from_this()] {
        std::unique_lock lock(self->mutex_);
        self->summoned_ = false;
        self->work(lock);
      });
      summoned_ = true;
    } catch (...) {
      on_error_();
    }
  }

  const GraphSchedule& schedule_;
  ThreadPool& thread_pool_;
  std::function<void(tutti_node)> visit_;
  std::function<void()> on_error_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<uint32_t> waiting_for_;
  std::deque<tutti_node> ready_;
  size_t left_;
  bool summoned_ = false;
};

}  // namespace tutti
