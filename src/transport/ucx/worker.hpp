#pragma once

#include <list>
#include <set>

#include "base/deadline.hpp"
#include "transport/net/link.hpp"
#include "transport/ucx/context.hpp"
#include "transport/ucx/request.hpp"
#include "transport/wire_makers.hpp"

namespace tutti::ucx {

class UcxWire;

/// One rank's UCX worker. Whoever uses a wire advances it, and otherwise the context's thread does:
/// UCX may still hold bytes whose send it has completed, and may need this end for a peer's RMA.
///
/// Communicators share no worker. Destroying it is the only sure way to end a receive that has
/// begun, or a peer's RMA. UCX also pairs two workers' endpoints in the order of their making, so
/// closing one by force may break any other between them.
class Worker final : public WireMaker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  ~Worker() override;

  std::unique_ptr<Wire> make(std::unique_ptr<Wire> flow) override;
  bool sends_data_on_flow() const override { return false; }

  const Context& context() const { return *context_; }
  const std::string& address() const { return address_; }
  /// For the context's thread. It does a bounded amount, and says whether more is waiting.
  bool serve();

  /// It is held around every use of the worker, and of all that UCX has made from it.
  [[nodiscard]] std::unique_lock<std::timed_mutex> lock() { return std::unique_lock(mutex_); }

  // These need the lock.
  /// Null once it has been shut down.
  ucp_worker_h handle() const { return worker_.get(); }
  void add(UcxWire& wire) { wires_.insert(&wire); }
  void remove(UcxWire& wire) { wires_.erase(&wire); }
  /// Does a bounded amount, and says whether that was all.
  bool progress();
  /// Has the context's thread look. What was started since its last look may raise no event.
  void signal();
  /// Keeps the line open until the endpoint has closed, so that the other end sees the flow's end
  /// after its last bytes.
  void see_out(Request closing, std::unique_ptr<Link> line);
  /// Afterwards neither UCX nor a peer touches any buffer, and the wires stand still.
  void shut_down();
  /// Likewise, but what has been sent first gets time to leave. This does not wait.
  void shut_down_soon();

 private:
  struct Closing {
    Request request;
    std::unique_ptr<Link> line;
  };

  void wake_wires();

  const Library& ucx_ = library();
  const std::shared_ptr<Context> context_ = Context::of_this_process();
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucx_.ucp_worker_destroy};
  std::string address_;
  int events_ = -1;

  std::timed_mutex mutex_;
  std::set<UcxWire*> wires_;
  std::list<Closing> closing_;
  std::optional<Deadline> end_;
};

}  // namespace tutti::ucx
