#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "base/wire.hpp"
#include "transport/ucx/library.hpp"

namespace tutti::ucx {

class Worker;

/// What a process's workers share: UCX's context, with its devices and its registered memory, and
/// the thread that advances them in turn. It ends with the last of them. Any thread may call.
class Context {
 public:
  static std::shared_ptr<Context> of_this_process();

  Context();
  Context(const Context&) = delete;
  ~Context();

  ucp_context_h handle() const { return context_.get(); }
  /// Before 1.14, UCX fails an assertion if an endpoint ends while its reply to a wire-up request
  /// is still queued: at a close, at the peer's death, or with the worker. Such requests are made
  /// for keep-alives, for the rendezvous protocol and for RMA, so those then stay off.
  bool may_wire_up() const { return may_wire_up_; }
  /// Whether a message might go by rendezvous, and so needs a Registration. If UCX registered it,
  /// a failed request would wait in the shared cache until other communicators had finished with
  /// those pages, and then call its worker, which might be gone.
  bool must_register(size_t message_bytes) const {
    return may_wire_up_ && (message_bytes > Wire::kShortPart || has_own_threshold_);
  }

  /// The thread serves the worker whenever `events` is readable, and now and then besides.
  void add(Worker& worker, int events);
  /// It is due before `events` is closed. The caller may hold the worker's lock.
  void stop_watching(int events);
  /// Afterwards the thread does not touch the worker.
  void remove(Worker& worker);

 private:
  void watch(int descriptor, Worker* worker);
  void run();

  const Library& ucx_ = library();
  const bool may_wire_up_;
  const bool has_own_threshold_;
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, ucx_.ucp_cleanup};
  Descriptor poller_;
  Descriptor stop_;
  std::mutex mutex_;                 // it is taken before a worker's
  std::map<Worker*, bool> workers_;  // it says whether each is due to be served
  std::thread thread_;
};

}  // namespace tutti::ucx
