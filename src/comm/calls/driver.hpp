#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/backoff.hpp"
#include "comm/calls/collective_runner.hpp"
#include "comm/calls/kernel_runner.hpp"
#include "comm/messages/matcher.hpp"
#include "comm/recorder/recorder.hpp"
#include "comm/windows/access_runner.hpp"

namespace tutti {

/// A communicator's queue, and who advances it.
///
/// Collectives run in the order of their sequence slots. One thread at a time is the driver: a
/// caller who is waiting, otherwise a thread of the process's ProgressPool.
class Driver final : ProgressPool::Client {
 public:
  /// Adds this rank's context to a failure, for the operation that it ended.
  using Explain = std::function<Error(const Error&, const Operation&)>;

  Driver(Fabric& fabric, const Settings& settings, std::string_view name, Explain explain);
  ~Driver() { close(); }

  /// Fixes a place in the order of collectives.
  SequenceSlot take_sequence_slot() {
    return sequence_slot_at(state_.fetch_add(kSequenceSlot, std::memory_order_relaxed));
  }
  void force(Algorithm algorithm) { forced_.store(algorithm, std::memory_order_relaxed); }
  Algorithm forced() const { return forced_.load(std::memory_order_relaxed); }
  /// Only while no call is under way.
  void tune(const Tuning& tuning, CopyPool* pool) { runner_.tune(tuning, pool); }
  uint64_t collectives_succeeded() const { return runner_.succeeded(); }
  const Selection& selection() const { return runner_.selection(); }

  /// Runs a collective on this thread, if that takes no waiting to speak of. Otherwise the call is
  /// queued, perhaps half done, and its request returned. It takes a turn if `given` is null.
  [[gnu::always_inline]] std::shared_ptr<Request> try_now(Call& call, const SequenceSlot* given) {
    uint64_t state = state_.load(std::memory_order_relaxed) & ~(kDriven | kWanted);
    const uint64_t driving = state + kDriven + (given != nullptr ? 0 : kSequenceSlot);
    if (!state_.compare_exchange_strong(state, driving, std::memory_order_acquire)) [[unlikely]] {
      return queue(call, given != nullptr ? *given : take_sequence_slot(), Attempt::not_driving);
    }
    const SequenceSlot sequence_slot = given != nullptr ? *given : sequence_slot_at(state);
    if (sequence_slot.position != served_ || host_.failed() || recorder_.tracer() != nullptr)
        [[unlikely]] {
      return queue(call, sequence_slot, Attempt::not_started);
    }
    recorder_.count(call);
    bool finished = false;
    try {
      runner_.start(call, sequence_slot.forced);
      finished = runner_.advance(call, true);
    } catch (...) {
      fault();
    }
    if (!finished) [[unlikely]] {
      return queue(call, sequence_slot, Attempt::started);
    }
    served_ += sequence_slot.ends ? 1 : 0;
    const bool wanted = (state_.fetch_sub(kDriven) & kWanted) != 0;
    // That stands in for the fence which a spinning engine leaves out: on x86 it is one, and Arm
    // orders our signals before the load in here anyway. Elsewhere a sleeper could lose a tick.
    host_.wake_awaiting();
    if (wanted) [[unlikely]] {
      leave(false);
    }
    return nullptr;
  }

  /// Likewise finishes a small send or receive, or returns false and changes nothing.
  [[gnu::always_inline]] bool try_message(const Call& call) {
    if (!try_take_idle()) return false;
    const bool done = !host_.failed() && recorder_.tracer() == nullptr && matcher_.try_now(call);
    if (done) recorder_.note_message(call);
    leave_idle();
    return done;
  }
  /// Likewise passes a turn that has come, with no call in it.
  bool try_pass(SequenceSlot sequence_slot);
  /// Finishes what it can of a batch of sends and receives, and leaves the rest in it.
  void try_messages(std::vector<Call>& batch);

  /// Queues a request. Somebody must then wait() for it or leave() it to the progress thread.
  void issue(const std::shared_ptr<Request>& request);
  /// `try_first`: the request is small, so a step on this thread may spare waking another.
  void leave(bool try_first);

  /// Drives, or waits for whoever does, until the request is done or the deadline passes. Calls
  /// `each_tick` in between, while it is not the driver.
  void wait(Request& request, Time deadline, const std::function<void()>& each_tick);

  void set_timeout(double seconds) { timeout_.store(seconds, std::memory_order_relaxed); }
  double timeout() const { return timeout_.load(std::memory_order_relaxed); }

  const Recorder& recorder() const { return recorder_; }

  /// Fails all unfinished and later requests.
  void close();

 private:
  // state_ holds two flags under the next sequence slot, so that one operation takes both the slot
  // and the driver's role. While both flags are clear, that needs no mutex.
  static constexpr uint64_t kDriven = 1;
  static constexpr uint64_t kWanted = 2;  // whoever stops driving must hand over
  static constexpr uint64_t kSequenceSlot = 4;

  SequenceSlot sequence_slot_at(uint64_t state) const { return {state / kSequenceSlot, forced()}; }

  // While both flags are clear nothing is pending, so what this driver does overtakes nothing.
  bool try_take_idle() {
    uint64_t state = state_.load(std::memory_order_relaxed) & ~(kDriven | kWanted);
    return state_.compare_exchange_strong(state, state + kDriven, std::memory_order_acquire);
  }
  void leave_idle() {
    if ((state_.fetch_sub(kDriven, std::memory_order_release) & kWanted) != 0) leave(false);
  }

  enum class Attempt { not_driving, not_started, started };

  std::shared_ptr<Request> queue(Call& call, SequenceSlot sequence_slot, Attempt attempt);

  // These need the mutex.
  bool try_take();
  void release(std::unique_lock<std::mutex>& lock);
  bool prepare_pool();
  void enlist(const std::shared_ptr<Request>& request);

  State progress(ProgressPool::Wait& wait) override;
  bool was_woken() const override { return host_.was_woken(); }

  // These need the driver's role.
  void drive(Time deadline, const std::function<bool()>& should_stop);
  State drive_for_pool(ProgressPool::Wait& wait);
  /// What to do after a step.
  enum class Next : uint8_t { step, sleep, stop };
  Next take_step(Time deadline, bool may_spin, const std::function<bool()>& should_stop);
  int waker() const;
  bool step();
  bool uses_channels() const;
  void fault();
  void admit();
  bool advance_collectives();
  bool take_in_offers();
  void check_health();
  void finish(Operation& operation, tutti_status status = TUTTI_OK);
  void fail_all(const Error& error);

  Fabric& fabric_;
  Host& host_;
  // Taking the driver's role acquires and leaving it releases, which hands the engine and the
  // matcher from one thread to the next.
  std::atomic<uint64_t> state_{0};
  std::atomic<Algorithm> forced_;
  std::atomic<double> timeout_;
  Explain explain_;

  // The driver's own.
  uint64_t served_ = 0;

  Recorder recorder_;
  CollectiveRunner runner_;
  Matcher matcher_;
  KernelRunner kernels_;
  AccessRunner accesses_;
  std::deque<Operation*> collectives_;  // by sequence slot; only the first can have started
  std::deque<Operation*> admitted_;
  Backoff backoff_;
  Time next_check_;
  bool moved_since_check_ = false;
  bool faulted_ = false;  // a call threw half-way, and must not be resumed

  std::mutex mutex_;
  std::condition_variable callers_woken_;
  std::vector<Operation*> arrivals_;
  // Written under the mutex, and polled by the driver without it.
  std::atomic<bool> has_arrivals_{false};
  std::atomic<int> callers_{0};
  std::atomic<size_t> unfinished_{0};
  std::atomic<bool> closing_{false};
  bool closed_ = false;
  bool is_parked_ = false;  // nobody drives, and the peers think that this rank sleeps
  const std::shared_ptr<ProgressPool> pool_;
};

}  // namespace tutti
