// The handle that PyTorch gets for an asynchronous operation.
#pragma once

#include <ATen/ThreadLocalState.h>

#include "ctrl_c.hpp"
#include "group.hpp"

namespace tutti::python {

/// PyTorch writes "no timeout" as zero or as minus one.
inline std::optional<double> seconds_of(std::chrono::milliseconds timeout) {
  if (timeout.count() <= 0) return std::nullopt;
  return std::chrono::duration<double>(timeout).count();
}

/// Running out of time in a wait is no failure of the operation, which may be waited for again.
inline void check_in_time(bool finished, int rank, double seconds) {
  TORCH_CHECK_WITH(DistBackendError, finished, "rank ", rank, ": wait() timed out after ", seconds,
                   " s. The operation goes on.");
}

inline c10::IValue work_result(bool succeeded) {
  using enum c10d::WorkResult;
  return static_cast<int64_t>(succeeded ? SUCCESS : COMM_ERROR);
}

inline void check_timed(bool is_timed, bool has_finished) {
  TORCH_CHECK(is_timed, "the operation was not timed. Enable the group's timing before it.");
  TORCH_CHECK(has_finished, "the operation has not finished. Call wait() first.");
}

/// Stands for any number of transfers: one as a rule, several after coalescing, and none for an
/// operation that has ended already.
class Work final : public c10d::Work {
 public:
  /// `timeout` is what wait() uses when it is given none.
  Work(int rank, c10d::OpType type, std::shared_ptr<Group> group, Transfers transfers,
       std::optional<double> timeout = {})
      : c10d::Work(rank, type),
        group_(std::move(group)),
        transfers_(std::move(transfers)),
        timeout_(timeout) {}

  /// For an operation that has ended. Its duration is 0 unless it was timed.
  void note_end(c10::ArrayRef<at::Tensor> results, uint64_t sequence, float milliseconds) {
    results_ = results.vec();
    sequence_ = sequence;
    milliseconds_ = milliseconds;
  }

  bool isCompleted() override { return finish_within(0); }
  bool isSuccess() const override { return exception() == nullptr; }

  std::exception_ptr exception() const override {
    for (const auto& transfer : transfers_) {
      if (transfer->error()) return transfer->error();
    }
    return nullptr;
  }

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    const double seconds = seconds_of(timeout).value_or(timeout_.value_or(INFINITY));
    // A wait that is longer than the group's timeout replaces it. The call then fails when the wait
    // runs out, and its error, which names the awaited ranks, is worth a moment more.
    const double moment = seconds > group_->timeout() ? std::min(seconds, 0.5) : 0;
    // The library does not know that this wait is for a deferred call.
    const bool must_extend = moment > 0 && std::isfinite(seconds) &&
                             std::ranges::any_of(transfers_, &Transfer::is_deferred);
    const Group::OwnTimeout longer(*group_, must_extend ? std::optional(seconds) : std::nullopt);
    const bool finished = finish_within(seconds) || finish_within(moment);
    check_in_time(finished, rank_, seconds);
    if (const std::exception_ptr error = reported_failure()) std::rethrow_exception(error);
    synchronize();
    return true;
  }

  void abort() override { group_->abort("Work.abort() was called"); }

  int sourceRank() const override {
    const int source = transfers_.size() == 1 ? transfers_[0]->source() : -1;
    TORCH_CHECK(source >= 0, "only a receive that has finished has a source rank.");
    return source;
  }

  std::vector<at::Tensor> result() override {
    TORCH_CHECK(isCompleted(), "the operation has not finished. Call wait() before result().");
    if (const std::exception_ptr error = exception()) std::rethrow_exception(error);
    std::vector<at::Tensor> all = results_;
    for (const auto& transfer : transfers_) {
      all.insert(all.end(), transfer->results().begin(), transfer->results().end());
    }
    return all;
  }

  uint64_t getSequencenumber() const override {
    const bool ordered = std::ranges::all_of(transfers_, &Transfer::sequence);
    return ordered && !transfers_.empty() ? transfers_.back()->sequence() : sequence_;
  }

  float getDuration() const override {
    check_timed(is_timed_, std::ranges::all_of(transfers_, &Transfer::finished));
    float longest = milliseconds_;
    for (const auto& transfer : transfers_) longest = std::max(longest, transfer->milliseconds());
    return longest;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    is_awaited_ = true;
    return watch();
  }

  /// Likewise, for those who only look on: it does not start a message's timeout.
  c10::intrusive_ptr<c10::ivalue::Future> watch() {
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    lock.unlock();
    if (isCompleted()) {
      complete_future();
      return future_;
    }
    const auto self = c10::intrusive_ptr<Work>::unsafe_reclaim_from_nonowning(this);
    // Callbacks see the caller's gradient mode and profiler.
    const auto complete = [self, state = at::ThreadLocalState()] {
      const at::ThreadLocalStateGuard guard(state);
      self->complete_future();
    };
    const auto await = [self, presses = CtrlC::presses()] { self->await_for_future(presses); };
    group_->completer().add(getSequencenumber(), {await, complete});
    return future_;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    const auto outcome = [](c10::ivalue::Future& done) { return work_result(!done.hasError()); };
    return watch()->then(outcome, c10::IntType::get());
  }

  // NOLINTNEXTLINE(modernize-use-override): older versions of PyTorch lack it
  bool hasFutureResult() const { return true; }

 private:
  std::exception_ptr reported_failure() const {
    const std::exception_ptr error = exception();
    if (error) group_->run_abort_hooks_if_failed();
    return error;
  }

  bool finish_within(double seconds) {
    for (const auto& transfer : transfers_) {
      if (!transfer->finish_within(seconds)) return false;
    }
    group_->retire();
    return true;
  }

  /// Ctrl-C ends a collective that is stuck, as it does in wait(). It spares messages, whose
  /// futures may rightly be pending for the whole job.
  void await_for_future(unsigned presses_before) {
    constexpr double kSlice = 0.1;
    if (getSequencenumber() != 0) {
      while (CtrlC::presses() == presses_before && !finish_within(kSlice)) {
      }
      if (!finish_within(kSlice)) group_->abort("it was interrupted");
    }
    // The library times a message only while somebody waits for it.
    constexpr std::chrono::microseconds kLongestPause{5000};
    for (std::chrono::microseconds pause{20}; !is_awaited_ && !finish_within(0);
         pause = std::min(pause + pause / 8, kLongestPause)) {
      std::this_thread::sleep_for(pause);
    }
    finish_within(INFINITY);
  }

  void complete_future() {
    if (const std::exception_ptr error = reported_failure()) return future_->setError(error);
    future_->markCompleted(result());
  }

  std::shared_ptr<Group> group_;
  Transfers transfers_;
  std::optional<double> timeout_;
  std::atomic<bool> is_awaited_{false};
  bool is_timed_ = group_->observers().is_timing();
  // Of an operation that had ended when this was made.
  std::vector<at::Tensor> results_;
  uint64_t sequence_ = 0;
  float milliseconds_ = 0;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace tutti::python
