#pragma once

#include "tasks/work.hpp"

namespace tutti {

/// One piece of work on its way through a stream. After queued(), either run() or skip() is called.
class Task {
 public:
  virtual ~Task() = default;

  /// Does what depends on the order of queuing: takes turns, and matches waits with records.
  virtual void queued() {}
  /// `waiter` names the stream, for messages.
  virtual void run(const std::string& waiter) = 0;
  /// Releases whoever depends on this task.
  virtual void skip(const Error& /*cause*/) {}
};

std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator,
                                std::vector<Call> batch);
std::unique_ptr<Task> make_task(Work work);

}  // namespace tutti
