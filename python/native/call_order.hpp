// Starts calls whose arrays must be copied before and after them, and keeps those copies in order.
//
// The library runs collectives in order, so two that are queued on one array chain: the second
// reduces the result of the first. An array that it cannot use as it lies is stood in for by a
// packed copy. For such calls to chain too, the copy must be filled after all earlier collectives,
// and emptied before all later ones. A stream does that without keeping the caller waiting.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>

#include "common.hpp"

namespace tutti::python {

using SharedRequest = std::shared_ptr<tutti_request>;
using SharedStream = std::shared_ptr<tutti_stream>;

/// All that has been queued on a stream so far, seen as a request. Its destructor waits for that.
class Queued {
 public:
  Queued(const SharedComm& comm, SharedStream stream) : comm_(comm), stream_(std::move(stream)) {
    tutti_event* event = nullptr;
    tutti_status status = tutti_event_create("done", 0, &event);
    done_.reset(event);
    if (status == TUTTI_OK) status = tutti_stream_record(stream_.get(), event);
    // Without the record, only this can tell when the calls have let go of their arrays.
    if (status != TUTTI_OK) synchronized_ = tutti_stream_synchronize(stream_.get());
  }
  Queued(const Queued&) = delete;
  ~Queued() { tutti_event_synchronize(done_.get(), INFINITY); }

  /// Like tutti_request_test.
  tutti_status test(double seconds, int* done) const {
    *done = 1;
    if (synchronized_) return *synchronized_;
    // The library sees only the slices below. This tells it how long the whole wait may be, and
    // costs the stream no time, since it comes behind the record.
    if (seconds > kSlice && std::isfinite(seconds)) {
      tutti_stream_wait(stream_.get(), done_.get(), seconds);
    }
    for (;; seconds -= kSlice) {
      tutti_event_state state{};
      if (const tutti_status status = tutti_event_query(done_.get(), &state)) return status;
      *done = state != TUTTI_EVENT_PENDING ? 1 : 0;
      if (*done != 0) return tutti_event_synchronize(done_.get(), 0);
      if (!(seconds > 0)) return TUTTI_OK;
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
  std::optional<tutti_status> synchronized_;
};

/// Calls that have been started, in one of the two ways.
struct Started {
  SharedRequest request;
  std::unique_ptr<Queued> queued;

  static Started now(tutti_comm* comm, std::span<const tutti_call> calls) {
    tutti_request* request = nullptr;
    raise_on_failure(tutti_start(comm, calls.data(), calls.size(), &request));
    return {{request, tutti_request_free}, nullptr};
  }

  /// Like tutti_request_test.
  tutti_status test(double seconds, int* done) const {
    return queued ? queued->test(seconds, done) : tutti_request_test(request.get(), seconds, done);
  }
};

/// One communicator's asynchronous collectives. Messages are in no order, and do not come here.
class CallOrder {
 public:
  /// They run on the stream's thread, and are empty if there is nothing to copy.
  struct Copies {
    std::function<void()> pack;
    std::function<void()> unpack;
  };

  /// Whether earlier results may still be on their way out of packed copies. Later collectives must
  /// then be queued, or come after await().
  bool is_unpacking() {
    if (is_deferring()) return true;
    if (!has_copies_.load(std::memory_order_relaxed)) return false;
    const std::lock_guard lock(mutex_);
    int idle = 0;
    tutti_stream_query(stream_.get(), &idle);
    return has_copies_ = idle == 0;
  }

  /// Whether calls that have been started have yet to reach the library, which orders collectives
  /// as they come. Later ones must then be deferred too, or come after await().
  bool is_deferring() const { return *deferred_ != 0; }

  /// Runs `calls` on the stream's thread once all earlier collectives have ended. It may make any
  /// number of blocking ones, and must not throw. Returns that stream.
  SharedStream defer(std::function<void()> calls) {
    SharedStream on = stream();
    // It counts itself out before it ends, or else when the stream drops it.
    ++*deferred_;
    std::shared_ptr<void> pending(nullptr, [count = deferred_](void*) { --*count; });
    auto run = [calls = std::move(calls), pending = std::move(pending)]() mutable {
      calls();
      pending.reset();
    };
    raise_on_failure(Step::queue(on.get(), std::make_shared<Step>(std::move(run), last_request())));
    return on;
  }

  /// For calls that have no copies, while none are being unpacked.
  Started start(tutti_comm* comm, std::span<const tutti_call> calls) {
    Started started = Started::now(comm, calls);
    const std::lock_guard lock(mutex_);
    last_request_ = started.request;
    return started;
  }

  /// `submit` puts the calls on the stream that it is given.
  Started queue(const SharedComm& comm, Copies copies,
                const std::function<tutti_status(tutti_stream*)>& submit) {
    const SharedStream on = stream();
    if (!copies.pack) {
      raise_on_failure(submit(on.get()));
      return {nullptr, std::make_unique<Queued>(comm, on)};
    }
    const auto pack = std::make_shared<Step>(std::move(copies.pack), last_request());
    raise_on_failure(Step::queue(on.get(), pack));
    if (const tutti_status status = submit(on.get())) {
      pack->cancel();  // its arrays are about to go
      raise_on_failure(status);
    }
    const tutti_status status =
        Step::queue(on.get(), std::make_shared<Step>(std::move(copies.unpack), nullptr));
    auto queued = std::make_unique<Queued>(comm, on);
    raise_on_failure(status);
    const std::lock_guard lock(mutex_);
    has_copies_ = true;
    return {nullptr, std::move(queued)};
  }

  /// Returns when all collectives so far have ended, with their results unpacked. After `seconds`
  /// it ends the communicator. So does any failure, which the next call then reports.
  void await(const SharedComm& comm, double seconds = INFINITY) {
    const auto finish = [&](const auto& calls) {
      int done = 0;
      if (calls.test(seconds, &done) != TUTTI_OK || done != 0) return;
      tutti_comm_abort(comm.get(), "its call timed out behind an earlier collective");
    };
    std::unique_lock lock(mutex_);
    const Started last{last_request_, nullptr};
    const SharedStream on = stream_;
    lock.unlock();
    if (last.request) finish(last);
    int idle = 1;
    if (on && !handler_raised) tutti_stream_query(on.get(), &idle);
    if (idle == 0) finish(Queued(comm, on));
  }

 private:
  /// A function, as a task of the stream.
  class Step {
   public:
    /// It comes after `earlier`, which may be null.
    Step(std::function<void()> copy, SharedRequest earlier)
        : copy_(std::move(copy)), earlier_(std::move(earlier)) {}

    static tutti_status queue(tutti_stream* stream, const std::shared_ptr<Step>& step) {
      using Held = std::shared_ptr<Step>;
      auto held = std::make_unique<Held>(step);
      const tutti_status status = tutti_stream_run(
          stream, [](void* context) { return (*static_cast<Held*>(context))->run(); }, held.get(),
          [](void* context) { delete static_cast<Held*>(context); });
      if (status == TUTTI_OK) std::ignore = held.release();
      return status;
    }

    void cancel() {
      const std::lock_guard lock(mutex_);
      copy_ = nullptr;
    }

   private:
    tutti_status run() {
      // A failure has ended the communicator, so the calls behind this report it.
      if (earlier_) tutti_request_wait(earlier_.get());
      const std::lock_guard lock(mutex_);
      try {
        if (copy_) copy_();
        return TUTTI_OK;
      } catch (const std::exception& error) {
        return fail_with(error);
      }
    }

    std::mutex mutex_;
    std::function<void()> copy_;
    SharedRequest earlier_;
  };

  SharedRequest last_request() {
    const std::lock_guard lock(mutex_);
    return last_request_;
  }

  SharedStream stream() {
    std::unique_lock lock(mutex_);
    if (stream_) return stream_;
    tutti_stream* made = nullptr;
    const tutti_status status = tutti_stream_create("asynchronous calls", &made);
    if (status == TUTTI_OK) return stream_ = {made, tutti_stream_destroy};
    lock.unlock();
    raise_on_failure(status);
    return nullptr;
  }

  std::mutex mutex_;
  SharedStream stream_;
  SharedRequest last_request_;  // collectives end in order, so it stands for all before it
  std::atomic<bool> has_copies_{false};
  std::shared_ptr<std::atomic<size_t>> deferred_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace tutti::python
