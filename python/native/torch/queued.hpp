// An operation that the library starts only on a stream, seen as a request.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "errors.hpp"

namespace tutti::python {

using SharedStream = std::shared_ptr<tutti_stream>;

class Queued {
 public:
  /// `queue` puts the operation on `stream`.
  Queued(const SharedComm& comm, SharedStream stream, const std::function<tutti_status()>& queue)
      : comm_(comm), stream_(std::move(stream)) {
    tutti_event* event = nullptr;
    raise_on_failure(tutti_event_create("done", 0, &event));
    done_.reset(event);
    raise_on_failure(queue());
    // Without the record, only this could tell when the operation has let go of its tensors.
    if (tutti_stream_record(stream_.get(), event) != TUTTI_OK) {
      raise_on_failure(tutti_stream_synchronize(stream_.get()));
    }
  }
  Queued(const Queued&) = delete;
  ~Queued() { tutti_event_synchronize(done_.get(), INFINITY); }

  /// Like tutti_request_test.
  tutti_status test(double seconds, int* done) const {
    for (;; seconds -= kSlice) {
      tutti_event_state state{};
      if (const tutti_status status = tutti_event_query(done_.get(), &state)) return status;
      *done = state != TUTTI_EVENT_PENDING ? 1 : 0;
      if (*done != 0) return tutti_event_synchronize(done_.get(), 0);
      if (seconds <= 0) return TUTTI_OK;
      tutti_event_synchronize(done_.get(), std::min(seconds, kSlice));
      // The stream's thread, which is the one inside the library, cannot hear Ctrl-C.
      if (run_signal_handlers(nullptr) == 0) continue;
      if (const SharedComm comm = comm_.lock()) tutti_comm_abort(comm.get(), "it was interrupted");
      return TUTTI_OK;
    }
  }

 private:
  static constexpr double kSlice = 0.05;

  struct DestroyEvent {
    void operator()(tutti_event* event) const { tutti_event_destroy(event); }
  };

  std::weak_ptr<tutti_comm> comm_;
  SharedStream stream_;
  std::unique_ptr<tutti_event, DestroyEvent> done_;
};

}  // namespace tutti::python
