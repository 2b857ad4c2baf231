#pragma once

#include "tasks/slab.hpp"
#include "tasks/work.hpp"

namespace tutti {

/// One piece of work on its way through a stream. After queued(), either run() or skip() is called.
class Task {
 public:
  virtual ~Task() = default;
  static void* operator new(size_t bytes) { return slab_allocate(bytes); }
  static void operator delete(void* address) { slab_free(address); }

  /// Does what depends on the order of queuing: takes turns, and matches waits with records.
  virtual void queued() {}
  /// `waiter` names the stream, for messages.
  virtual void run(const std::string& waiter) = 0;
  /// Releases whoever depends on this task.
  virtual void skip(const Error& /*cause*/) {}
};

/// Notes, while it lives, that this thread runs tasks of a stream. Errands nest, since a task may
/// synchronise another stream, and the threads that help with a graph continue its errand.
class Errand {
 public:
  Errand(const void* stream, const Errand* outer)
      : stream_(stream), outer_(outer), before_(std::exchange(current_, this)) {}
  Errand(const Errand&) = delete;
  ~Errand() { current_ = before_; }

  static const Errand* current() { return current_; }
  static bool serves(const void* stream) {
    const Errand* errand = current_;
    while (errand != nullptr && errand->stream_ != stream) errand = errand->outer_;
    return errand != nullptr;
  }

 private:
  static inline thread_local const Errand* current_ = nullptr;
  const void* stream_;
  const Errand* outer_;
  const Errand* before_;
};

std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator,
                                std::vector<Call> batch);
std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator, Call call);
std::unique_ptr<Task> make_task(Work work);

}  // namespace tutti
