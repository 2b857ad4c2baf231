#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/backoff.hpp"
#include "comm/collective_runner.hpp"
#include "comm/matcher.hpp"

namespace tutti {

/// A communicator's queue, and who advances it.
///
/// Collectives run in the order of their tickets. One thread at a time is the driver: a caller who
/// is waiting, otherwise a progress thread, which starts when first needed and sleeps when idle.
class Driver {
 public:
  /// Adds this rank's context to a failure, for the operation that it ended.
  using Explain = std::function<Error(const Error&, const Operation&)>;

  Driver(Host& host, const Settings& settings, Explain explain);
  ~Driver() { close(); }

  uint64_t take_ticket() { return issued_.fetch_add(1, std::memory_order_relaxed); }

  /// Runs a collective on this thread, if that takes no waiting to speak of. Otherwise the call is
  /// queued, perhaps half done, and its request returned.
  [[gnu::always_inline]] std::shared_ptr<Request> try_now(Call& call, Turn turn) {
    uint32_t idle = 0;
    if (!state_.compare_exchange_strong(idle, kDriven, std::memory_order_acquire)) [[unlikely]] {
      return queue(call, turn, Attempt::not_driving);
    }
    if (turn.ticket != served_ || host_.failed()) [[unlikely]] {
      return queue(call, turn, Attempt::not_started);
    }
    bool finished = false;
    try {
      runner_.start(call, turn.forced);
      finished = runner_.advance(call, true);
    } catch (...) {
      fault();
    }
    if (!finished) return queue(call, turn, Attempt::started);
    served_ += turn.ends ? 1 : 0;
    uint32_t alone = kDriven;
    if (!state_.compare_exchange_strong(alone, 0, std::memory_order_release)) [[unlikely]] {
      const std::lock_guard lock(mutex_);
      release();
    }
    return nullptr;
  }

  /// Queues a request. Somebody must then wait() for it or leave() it to the progress thread.
  void issue(const std::shared_ptr<Request>& request);
  /// `try_first`: the request is small, so a step on this thread may spare waking another.
  void leave(bool try_first);

  /// Drives, or waits for whoever does, until the request is done or the deadline passes. Calls
  /// `each_tick` in between, while it is not the driver.
  void wait(Request& request, Time deadline, const std::function<void()>& each_tick);

  void set_timeout(double seconds) { timeout_.store(seconds, std::memory_order_relaxed); }
  double timeout() const { return timeout_.load(std::memory_order_relaxed); }

  /// Fails all unfinished and later requests, and ends the progress thread.
  void close();

 private:
  // Bits of state_. While it is 0, a caller can drive without the mutex.
  static constexpr uint32_t kDriven = 1;
  static constexpr uint32_t kWanted = 2;  // whoever stops driving must hand over

  enum class Attempt { not_driving, not_started, started };

  std::shared_ptr<Request> queue(Call& call, Turn turn, Attempt attempt);

  // These need the mutex.
  bool try_take();
  void release();
  void hand_over();
  void enlist(const std::shared_ptr<Request>& request);
  void drive_in_background();

  // These need the driver's role.
  void drive(Time deadline, const std::function<bool()>& should_stop);
  bool step();
  void fault();
  void admit();
  bool advance_collectives();
  bool take_in_offers();
  void check_health();
  void finish(Operation& operation);
  void fail_all(const Error& error);

  Host& host_;
  std::atomic<uint64_t> issued_{0};
  std::atomic<uint32_t> state_{0};
  std::atomic<double> timeout_;
  Explain explain_;

  // The driver's own.
  uint64_t served_ = 0;
  Channels channels_;
  History history_;
  CollectiveRunner runner_;
  Matcher matcher_;
  std::deque<Operation*> collectives_;  // by ticket; only the first can have started
  std::deque<Operation*> admitted_;
  Backoff backoff_;
  Time next_check_;
  bool moved_since_check_ = false;
  bool faulted_ = false;  // a call threw half-way, and must not be resumed

  std::mutex mutex_;
  std::condition_variable callers_turn_;
  std::condition_variable background_turn_;
  std::vector<Operation*> arrivals_;
  // Written under the mutex, and polled by the driver without it.
  std::atomic<bool> has_arrivals_{false};
  std::atomic<int> callers_{0};
  std::atomic<size_t> unfinished_{0};
  std::atomic<bool> closing_{false};
  bool closed_ = false;
  std::thread background_;
};

}  // namespace tutti
