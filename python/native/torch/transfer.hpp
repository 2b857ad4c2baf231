// A batch on its way, and its trace in the profiler.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "../call_order.hpp"
#include "batch.hpp"
#include "observers.hpp"

namespace tutti::python {

/// An event in PyTorch's profiler, which any thread may end. It costs nothing unless one runs.
class Span {
 public:
  Span(const char* title, at::TensorList inputs) {
    if (at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE)) {
      event_ = std::make_unique<Event>(-1, c10d::OpType::UNKNOWN, title, inputs.vec());
    }
  }
  Span(Span&&) = default;
  ~Span() { end(); }

  void end() {
    if (event_) event_->finish();
  }

 private:
  // The base class records such events for PyTorch's own backends.
  struct Event : c10d::Work {
    using Work::finish;
    using Work::Work;
  };
  std::unique_ptr<Event> event_;
};

/// A batch that has been started. It must be kept until it has finished, for its tensors' sake.
class Transfer {
 public:
  /// `sequence` counts a group's collectives from 1, and is 0 for a message. If the batch must be
  /// deferred, it is later given to `run`.
  Transfer(const SharedComm& comm, CallOrder& order, Observers& observers, Batch batch, Span span,
           uint64_t sequence, std::function<void(Batch&)> run)
      : observers_(observers),
        batch_(std::move(batch)),
        span_(std::move(span)),
        sequence_(sequence) {
    const std::span calls(batch_.calls().data(), batch_.calls().size());
    if (sequence == 0) {
      calls[0].envelope = &envelope_;
      receives_ = calls[0].kind == TUTTI_RECV;
      batch_.pack();
      started_ = Started::now(comm.get(), calls);
    } else if (batch_.steps || order.is_deferring()) {
      is_deferred_ = true;
      started_.queued = std::make_unique<Queued>(comm, order.defer([this, run = std::move(run)] {
        try {
          run(batch_);
        } catch (const std::exception&) {
          error_ = std::current_exception();
        }
      }));
    } else if (batch_.launch || batch_.has_copies() || order.is_unpacking()) {
      CallOrder::Copies copies;
      if (batch_.has_copies()) copies = {[this] { batch_.pack(); }, [this] { batch_.unpack(); }};
      started_ = order.queue(comm, std::move(copies), [&](tutti_stream* stream) {
        return batch_.submit(comm.get(), stream);
      });
    } else {
      started_ = order.start(comm.get(), calls);
    }
  }

  /// Whether the results are in their tensors, or the transfer has failed.
  bool finish_within(double seconds) {
    if (finished()) return true;
    int done = 0;
    const tutti_status status = started_.test(seconds, &done);
    raise_if_interrupted();
    if (done == 0 && status == TUTTI_OK) return false;

    const std::lock_guard lock(mutex_);
    if (finished()) return true;
    try {
      raise_on_failure(status);
      if (!started_.queued) batch_.unpack();
    } catch (const std::exception&) {
      error_ = std::current_exception();
    }
    span_.end();
    milliseconds_ = observers_.milliseconds_since(issued_, sequence_ != 0);
    finished_.store(true, std::memory_order_release);
    return true;
  }

  bool finished() const { return finished_.load(std::memory_order_acquire); }
  std::exception_ptr error() const { return finished() ? error_ : nullptr; }
  int source() const { return finished() && !error_ ? envelope_.source : -1; }
  bool receives() const { return receives_; }
  bool is_deferred() const { return is_deferred_; }
  /// Until somebody saw that it had finished.
  float milliseconds() const { return milliseconds_; }
  uint64_t sequence() const { return sequence_; }
  c10::ArrayRef<at::Tensor> results() const { return batch_.results(); }

 private:
  Observers& observers_;
  Observers::Clock::time_point issued_ = Observers::Clock::now();
  float milliseconds_ = 0;
  Batch batch_;
  Span span_;
  uint64_t sequence_;
  bool receives_ = false;
  tutti_envelope envelope_{.source = -1};
  bool is_deferred_ = false;
  std::exception_ptr error_;
  Started started_;  // after all that the calls use, since its destructor waits for them
  std::mutex mutex_;
  std::atomic<bool> finished_{false};
};

using Transfers = c10::SmallVector<std::shared_ptr<Transfer>, 1>;

}  // namespace tutti::python
