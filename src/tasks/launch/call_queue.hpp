#pragma once

#include <map>

#include "tasks/launch/monitor.hpp"
#include "tasks/work.hpp"

namespace tutti::launch {
class CallQueue;
}

/// One end of a queue.
struct tutti_queue {
  tutti::launch::CallQueue* queue;
  bool serves;
};

namespace tutti::launch {

struct Group {
  std::string name;
  std::shared_ptr<Communicator> communicator;
};

struct QueuePlan {
  Group group;
  tutti_program program;  ///< for the calls of its kind; may hold null
  size_t kernels = 0;
};

/// The collectives that kernels ask of a server, in one run of a list. It is thread-safe.
class CallQueue {
 public:
  CallQueue(const QueuePlan& plan, Monitor& monitor, SequenceSlot sequence_slot);
  CallQueue(const CallQueue&) = delete;

  tutti_queue* end(bool serves) { return serves ? &servers_end_ : &kernels_end_; }
  Communicator& communicator() const { return *plan_.group.communicator; }

  // The kernels' end.
  void put(uint64_t number, tutti_call call);
  void commit(uint64_t number);
  void wait(uint64_t number);
  void finish();
  /// A kernel has ended. The last to do so finishes the queue.
  void leave();

  // The server's end.
  void serve(const std::function<void(const tutti_call&)>& handle);
  void run(const tutti_call& call);
  /// The server has ended. Ranks wait for the result, which shows that all made as many calls.
  std::shared_ptr<Request> close();
  /// Tells the peers that this rank's calls stop here, unless they have been told.
  void give_up(const Error& cause);

 private:
  struct Entry {
    StoredCalls calls;
    bool committed = false;
  };

  bool serve_next(const std::function<void(const tutti_call&)>& handle);
  void wait_until_run(Monitor::Lock& lock, uint64_t number);
  std::string name_call(uint64_t number) const;

  const QueuePlan& plan_;
  Monitor& monitor_;
  tutti_queue kernels_end_{this, false};
  tutti_queue servers_end_{this, true};

  // Under the monitor's lock.
  std::map<uint64_t, Entry> pending_;
  uint64_t next_ = 0;  // all calls before it have run
  size_t kernels_;
  bool finished_;
  bool serving_ = false;
  bool server_ended_ = false;

  std::mutex order_mutex_;                     // held during a collective
  std::optional<SequenceSlot> sequence_slot_;  // empty once the peers know that no more will come
};

}  // namespace tutti::launch
