// A simulated stream is a thread. As on a GPU, streams feed their work through a few queues.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cuda/runtime.hpp"

namespace tutti::cuda {

/// One of a card's CUDA_DEVICE_MAX_CONNECTIONS queues. Its entries start in order, so one that
/// cannot start yet holds up those of every other stream in the queue.
class HardwareQueue {
 public:
  uint64_t join() {
    const std::lock_guard lock(mutex_);
    return joined_++;
  }
  void await_front(uint64_t place) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return front_ == place; });
  }
  void leave() {
    const std::lock_guard lock(mutex_);
    ++front_;
    moved_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  uint64_t joined_ = 0;
  uint64_t front_ = 0;
};

struct SimulatedWork {
  /// What it does to its queue.
  enum Kind : uint8_t {
    launch,  ///< it leaves the queue when it starts: a kernel, a copy or a host function
    wait,    ///< it stays at the front until it ends
    record,  ///< it follows the stream's last work, and needs no place
  };

  Kind kind;
  std::function<void()> run;
};

/// Whatever streams it was captured from, it runs in the order of capture.
struct OpaqueGraph {
  uint64_t capture;
  bool open = true;
  /// A replay calls each, to queue its work on the stream.
  std::vector<std::function<void(OpaqueStream&)>> nodes = {};
};

struct OpaqueStream {
  explicit OpaqueStream(std::shared_ptr<HardwareQueue> its_queue) : queue_(std::move(its_queue)) {}
  ~OpaqueStream() {
    push({SimulatedWork::record, {}});
    thread_.join();
  }

  bool is_capturing() const { return graph && graph->open; }

  void push(SimulatedWork work) {
    if (work.run && is_capturing()) {
      return graph->nodes.push_back([work](OpaqueStream& stream) { stream.push(work); });
    }
    const std::lock_guard lock(mutex_);
    const uint64_t place = work.kind != SimulatedWork::record ? queue_->join() : 0;
    entries_.emplace_back(std::move(work), place);
    changed_.notify_all();
  }

  bool is_idle() {
    const std::lock_guard lock(mutex_);
    return entries_.empty();
  }

  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return entries_.empty(); });
  }

  std::shared_ptr<OpaqueGraph> graph;

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !entries_.empty(); });
      const auto& [work, place] = entries_.front();
      if (!work.run) return;
      lock.unlock();
      if (work.kind != SimulatedWork::record) queue_->await_front(place);
      if (work.kind == SimulatedWork::launch) queue_->leave();
      work.run();
      if (work.kind == SimulatedWork::wait) queue_->leave();
      lock.lock();
      entries_.pop_front();
      if (entries_.empty()) changed_.notify_all();
    }
  }

  std::shared_ptr<HardwareQueue> queue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<SimulatedWork, uint64_t>> entries_;  // with their places in the queue
  std::thread thread_{[this] { serve(); }};
};

}  // namespace tutti::cuda
