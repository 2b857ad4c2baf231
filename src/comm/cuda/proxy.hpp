#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "comm/communicator.hpp"
#include "comm/cuda/resources.hpp"

namespace tutti::cuda {

/// Makes host calls when a stream gets to them, and tells it through a word when each is done.
/// A failure ends `communicator` first, and then lets the stream go on all the same.
class Proxy {
 public:
  struct Step {
    uint32_t* word;  ///< gets `value`, after those of earlier steps
    uint32_t value;
    /// If it is empty, the step is `message`.
    std::function<void()> collective = {};
    tutti_call message = {};
  };

  /// The calls are made on `side`, which has the same ranks.
  Proxy(Communicator& communicator, Communicator& side);
  Proxy(const Proxy&) = delete;
  /// No stream may have steps left.
  ~Proxy();

  /// Collectives run one after another. Messages all advance together.
  void enqueue(const Queue& queue, std::vector<Step> steps);

 private:
  struct Job {
    Proxy* proxy;
    std::vector<Step> steps;
  };
  struct Transfer {
    Step step;
    std::shared_ptr<Request> request = {};
    tutti_envelope envelope = {};
  };

  void take(const std::vector<Step>& steps);
  void run_collectives();
  void run_messages();
  void start(Transfer& transfer);
  void check(const Transfer& transfer);
  void attempt(const std::function<void()>& action);
  void stop();

  Communicator& communicator_;
  Communicator& side_;
  std::list<Job> captured_;  // a graph may be replayed at any time

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Step> collectives_;
  std::list<Transfer> messages_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tutti::cuda
