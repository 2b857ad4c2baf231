#include "tasks/event.hpp"

#include <utility>

#include "base/backoff.hpp"
#include "tasks/slab.hpp"

namespace tutti {

Event::MarkPtr Event::queue_record() {
  const std::lock_guard lock(mutex_);
  if (early_.empty()) {
    latest_ = std::allocate_shared<Mark>(SlabAllocator<Mark>());
  } else {
    latest_ = std::move(early_.front());
    early_.pop_front();
  }
  latest_->recorded = true;
  if (retired_early_ != 0) {
    --retired_early_;
    return latest_;
  }
  if (!paired_) open_.clear();
  for (; !open_.empty() && open_.front()->reached && !open_.front()->failure; ++settled_) {
    open_.pop_front();
  }
  open_.push_back(latest_);
  return latest_;
}

Event::MarkPtr Event::queue_wait() {
  const std::lock_guard lock(mutex_);
  waited_ = true;
  if (settled_ != 0) {
    auto mark = std::make_shared<Mark>();
    mark->reached = true;
    return mark;
  }
  if (!open_.empty()) return open_.front();
  if (early_.size() == retired_early_) early_.push_back(std::make_shared<Mark>());
  return early_.back();
}

void Event::reset() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(waited_, false) && (settled_ != 0 || !open_.empty())) {
    settled_ != 0 ? void(--settled_) : open_.pop_front();
    return;
  }
  settled_ = 0;
  open_.clear();
  retired_early_ = early_.size();
}

void Event::abandon() {
  std::deque<MarkPtr> orphans;
  {
    const std::lock_guard lock(mutex_);
    orphans.swap(early_);
    retired_early_ = 0;
  }
  const Error error(
      TUTTI_ERROR_ABORTED,
      fmt::format("event \"{}\" was destroyed before a record came for its wait.", name_));
  for (const MarkPtr& mark : orphans) reach(*mark, &error);
}

void Event::reach(Mark& mark, const Error* failure) {
  if (mark.reached) return;
  mark.time = now();
  if (failure != nullptr) mark.failure = *failure;
  // Sequentially consistent, as in sleep_until_reached(): either we see the sleeper, or it sees the
  // mark.
  mark.reached = true;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  reached_.notify_all();
}

void Event::await(Mark& mark, double timeout, const std::string& waiter) {
  if (!mark.reached) sleep_until_reached(mark, timeout, waiter);
  if (mark.failure) throw Error(*mark.failure);
}

void Event::sleep_until_reached(Mark& mark, double timeout, const std::string& waiter) {
  constexpr double kLookEvery = std::chrono::duration<double>(kTick).count();
  const auto reached = [&] { return mark.reached.load(); };
  RunningTime waited(now());
  const auto until_look = [&] { return std::min(timeout - waited.seconds(), kLookEvery); };

  std::unique_lock lock(mutex_);
  ++sleepers_;
  wait_for_thread(lock, reached_, until_look(), reached);
  while (!reached()) {
    // Whoever waits for this thread's stream waits for the mark too. A stream takes its own mutex
    // before an event's.
    lock.unlock();
    const double owed = StreamScope::least_timeout();
    lock.lock();
    mark.longest_wait.raise(owed);
    timeout = std::max(timeout, owed);
    if (waited.look(now()) >= timeout) break;
    reached_.wait_until(lock, after(until_look()), reached);
  }
  --sleepers_;
  if (!reached()) {
    fail(TUTTI_ERROR_TIMEOUT, "{} timed out after {:g} s waiting for event \"{}\". {}", waiter,
         timeout, name_,
         mark.recorded ? "Find what holds up the stream that records it."
                       : "No record was queued for this wait.");
  }
}

tutti_event_state Event::state() const {
  const std::lock_guard lock(mutex_);
  if (open_.empty()) return settled_ != 0 ? TUTTI_EVENT_REACHED : TUTTI_EVENT_UNRECORDED;
  return open_.back()->reached ? TUTTI_EVENT_REACHED : TUTTI_EVENT_PENDING;
}

Event::MarkPtr Event::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

Time Event::time() const {
  const std::lock_guard lock(mutex_);
  if (!latest_ || !latest_->reached) {
    fail_argument("event \"{}\" has not been reached. Record it, and synchronise.", name_);
  }
  if (latest_->failure) throw Error(*latest_->failure);
  return latest_->time;
}

}  // namespace tutti
