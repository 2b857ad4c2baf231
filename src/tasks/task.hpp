#pragma once

#include "base/stream_scope.hpp"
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

  /// The communicator's timeout when the task was queued, if it makes calls.
  virtual double timeout() const { return 0; }
  /// The longest wait for this task's records, which is one for all tasks before it too.
  virtual double longest_wait() const { return 0; }
};

std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator,
                                std::vector<Call> batch);
std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator, Call call);
std::unique_ptr<Task> make_task(Work work);

}  // namespace tutti
