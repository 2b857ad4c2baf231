#pragma once

#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "base/deadline.hpp"
#include "transport/net/link.hpp"
#include "transport/ucx/library.hpp"
#include "transport/wire_makers.hpp"

namespace tutti::ucx {

class UcxWire;

/// One rank's UCX worker. Whoever uses a wire advances it, and otherwise a thread of its own does:
/// UCX may still hold bytes whose send it has completed.
class Worker final : public WireMaker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  ~Worker() override;

  std::unique_ptr<Wire> make(std::unique_ptr<Wire> flow) override;
  bool sends_data_on_flow() const override { return false; }

 private:
  friend class UcxWire;

  /// An endpoint that is flushing. Its line stays open until then, so that the other end sees the
  /// flow's end after its last bytes.
  struct Closing {
    void* request;
    std::unique_ptr<Link> line;
  };

  void run();

  // These need the lock.
  void progress();
  /// Advances until the request has completed or the time is up. Says which.
  bool await(void* request, Deadline deadline);

  const Library& ucx_ = library();
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, ucx_.ucp_cleanup};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucx_.ucp_worker_destroy};
  std::string address_;
  int events_ = -1;

  std::mutex mutex_;  // around every use of the worker
  std::set<UcxWire*> sleepers_;
  std::list<Closing> closing_;
  ucp_tag_t last_tag_ = 0;
  /// A request could not be cancelled, so any progress might touch a buffer that is no longer ours.
  bool frozen_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::ucx
