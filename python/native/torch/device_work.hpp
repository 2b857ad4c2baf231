// The handle for an asynchronous operation on a device. As with NCCL, waiting orders streams and
// does not block the host.
#pragma once

#include "work.hpp"

namespace tutti::python {

/// Batches that go to the device together.
struct DeviceBatches {
  void add(DeviceQueue& queue, DeviceQueue::Lane lane, Batch batch) {
    queue.follow_caller(lane);
    origins.push_back(current_stream(queue.device()));
    batches.push_back(std::move(batch));
  }

  std::vector<Batch> batches;
  std::vector<c10::Stream> origins;  ///< the callers' streams, on which stand-ins were allocated
};

/// The caching allocator gives freed memory to the next tensor of the same stream at once. So the
/// tensors are held until that stream has been made to wait for the operation. If it never is, the
/// allocator is told of our stream, which is as safe but delays the memory's reuse.
class DeviceWork final : public c10d::Work {
 public:
  DeviceWork(int rank, c10d::OpType type, std::shared_ptr<Group> group, DeviceQueue& queue,
             DeviceQueue::Lane lane, DeviceBatches held)
      : c10d::Work(rank, type),
        group_(std::move(group)),
        stream_(queue.stream(lane)),
        captured_(is_capturing(stream_)),
        sequence_(lane == DeviceQueue::kMessages ? 0 : group_->count_collective()),
        held_(std::move(held)) {
    try {
      if (group_->observers().is_timing() && !captured_) mark(timed_from_);
      end_ = queue.submit(group_->comm().get(), lane, held_.batches);
      if (timed_from_) mark(timed_to_);
    } catch (const std::exception&) {
      tell_allocator();  // the calls may have been queued, and a copy after them refused
      throw;
    }
    for (const Batch& batch : held_.batches) {
      results_.insert(results_.end(), batch.results().begin(), batch.results().end());
    }
    // Completing it records an event on the current stream, for its waiters and callbacks.
    const c10::StreamGuard guard(stream_);
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                       std::vector{stream_.device()});
    future_->markCompleted(results_);
  }

  ~DeviceWork() override { tell_allocator(); }

  bool isCompleted() override { return !captured_ && end_->query(); }
  bool isSuccess() const override { return exception() == nullptr; }
  /// The device does not say which call failed, so this is the group's failure.
  std::exception_ptr exception() const override { return group_->failure(); }

  void synchronize() override {
    const c10::Stream caller = current_stream(stream_.device());
    end_->block(caller);
    c10d::Work::synchronize();
    DeviceBatches released;  // outside the lock, because dropping a tensor may take the GIL
    const std::lock_guard lock(mutex_);
    if (std::ranges::all_of(held_.origins, [&](c10::Stream origin) { return origin == caller; })) {
      std::swap(released, held_);
    }
  }

  void blockCurrentStream() override { synchronize(); }

  /// Only with a timeout does the host wait too.
  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    if (const std::optional<double> seconds = seconds_of(timeout); seconds && !captured_) {
      // The device counts from the start of its own wait, which may have lasted all but as long.
      const double usual = group_->timeout();
      const Group::OwnTimeout longer(
          *group_, *seconds > usual ? std::optional(usual + *seconds) : std::nullopt);
      check_in_time(reached_within(*end_, *seconds), rank_, *seconds);
    }
    synchronize();
    group_->run_abort_hooks_if_failed();
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
    return true;
  }

  void abort() override { group_->abort("Work.abort() was called"); }
  std::vector<at::Tensor> result() override { return results_; }
  uint64_t getSequencenumber() const override { return sequence_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

  float getDuration() const override {
    check_timed(timed_to_ != nullptr, captured_ || end_->query());
    timed_to_->synchronize();
    return static_cast<float>(timed_from_->elapsedTime(*timed_to_));
  }

  // NOLINTNEXTLINE(modernize-use-override): older versions of PyTorch lack it
  bool hasFutureResult() const { return !captured_; }

  /// Unlike the other future, this completes when the device has passed the operation.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    TORCH_CHECK(!captured_, "a captured operation has no outcome. Ask the group after a replay.");
    auto outcome = c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
    const auto reached = std::make_shared<bool>(false);
    const auto await = [end = end_, reached] {
      try {
        *reached = reached_within(*end, INFINITY);
      } catch (const std::exception&) {
        *reached = false;  // CUDA itself has failed
      }
    };
    const auto complete = [outcome, reached, group = group_] {
      group->run_abort_hooks_if_failed();
      outcome->markCompleted(work_result(*reached && !group->failure()));
    };
    group_->completer().add(0, {await, complete});
    return outcome;
  }

 private:
  void mark(SharedEvent& event) const {
    event = std::make_shared<c10::Event>(stream_.device_type(), c10::EventFlag::BACKEND_DEFAULT);
    event->record(stream_);
  }

  void tell_allocator() const {
    const c10::impl::VirtualGuardImpl device(stream_.device_type());
    for (const Batch& batch : held_.batches) {
      for (const at::Tensor& tensor : batch.tensors()) {
        device.recordDataPtrOnStream(tensor.storage().data_ptr(), stream_);
      }
    }
  }

  std::shared_ptr<Group> group_;
  c10::Stream stream_;
  bool captured_;
  uint64_t sequence_;
  DeviceBatches held_;
  SharedEvent end_;
  SharedEvent timed_from_;
  SharedEvent timed_to_;
  std::vector<at::Tensor> results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace tutti::python
