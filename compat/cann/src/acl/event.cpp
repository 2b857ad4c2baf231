#include "acl/event.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "acl/capture.hpp"

namespace tutti::cann {
namespace {

std::atomic<uint32_t> wait_timeout{0};

double wait_seconds() {
  const uint32_t seconds = wait_timeout;
  return seconds == 0 ? HUGE_VAL : seconds;
}

bool is_pending(tutti_event* event) {
  tutti_event_state state{};
  check(tutti_event_query(event, &state));
  return state == TUTTI_EVENT_PENDING;
}

double seconds_between(tutti_event* start, tutti_event* end) {
  double seconds = 0;
  check(tutti_event_elapsed(start, end, &seconds));
  return seconds;
}

}  // namespace

NativeEvent native_event(const std::string& name, unsigned flags) {
  tutti_event* made = nullptr;
  check(tutti_event_create(name.c_str(), flags, &made));
  return NativeEvent(made);
}

bool reached_within(tutti_event* event, double seconds) {
  if (seconds > 0 && tutti_event_synchronize(event, seconds) != TUTTI_ERROR_TIMEOUT) return true;
  return !is_pending(event);  // the timeout may be the failure of a skipped record
}

int64_t Pairing::record() {
  ++open_;
  ++recorded_;
  meetings_.erase(meetings_.begin(), meetings_.lower_bound(std::min(next_met(), recorded_ - 1)));
  return recorded_ - 1;
}

int64_t Pairing::wait() {
  waited_ = true;
  return next_met();
}

void Pairing::retire() {
  open_ = paired_ && waited_ ? open_ - 1 : std::min<int64_t>(open_, 0);
  waited_ = false;
}

// A user knows an event only by its handle.
Event::Event(uint32_t flags)
    : name_(fmt::format("{}", static_cast<void*>(this))),
      external_((flags & ACL_EVENT_EXTERNAL) != 0),
      latest_(native_event(name_)),
      paired_((flags & (ACL_EVENT_SYNC | ACL_EVENT_EXTERNAL)) != 0
                  ? native_event(name_, TUTTI_EVENT_PAIRED)
                  : nullptr),
      pairing_(paired_ != nullptr) {
  constexpr uint32_t kKnown = ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS |
                              ACL_EVENT_TIME_LINE | ACL_EVENT_EXTERNAL | ACL_EVENT_IPC;
  if ((flags & ~kKnown) != 0) fail_argument("the flags are {:#x}. Pass ACL_EVENT_ flags.", flags);
}

void Event::set_wait_timeout(uint32_t seconds) { wait_timeout = seconds; }

void Event::record(const Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture();
  if (!capture) return queue_record(stream.for_declared(), &stream);
  if (!external_) return record_in(capture, stream);
  capture->meets_outside_work();
  run_on(stream.for_ordering(),
         [event = shared_from_this()] { event->queue_record(nullptr, nullptr); });
}

void Event::queue_record(tutti_stream* on, const Stream* stream) {
  const std::lock_guard lock(mutex_);
  capture_.reset();
  check(tutti_stream_record(on, latest_.get()));
  if (paired_) check(tutti_stream_record(on, paired_.get()));
  const int64_t number = pairing_.record();
  if (!strict()) return;
  latest_mark_ = pairing_.meeting(number).mark;
  // A replay's record comes from no stream that is followed, so it orders nothing.
  const Races::Queue replay{0, "replay", 0};
  Races::of_process().record(stream != nullptr ? stream->queue() : replay, latest_mark_);
}

void Event::wait(const Stream& stream, bool then_reset) {
  std::shared_ptr<Capture> capture = stream.capture();
  if (capture && external_) {
    capture->meets_outside_work();
    run_on(stream.for_ordering(), [event = shared_from_this()] { event->replay_wait(); });
    if (then_reset) reset(&stream);
    return;
  }
  const std::lock_guard lock(mutex_);
  if (!capture && captured_ && captured_->has_record()) {
    capture = capture_.lock();
    if (capture) capture->add(stream);
  }
  if (capture) return wait_in(capture, stream, then_reset);

  if (!paired_ && !pairing_.has_record()) return;
  if (pairing_.is_stale()) retire();
  tutti_stream* const on = stream.for_ordering();
  check(tutti_stream_wait(on, matched(), wait_seconds()));
  const int64_t number = pairing_.wait();
  if (strict()) Races::of_process().wait(stream.queue(), pairing_.meeting(number).mark);
  if (then_reset) retire();
  // The count falls when the task behind the wait is released, even if it was skipped.
  ++*waits_;
  run_on(on, [passed = std::shared_ptr<void>(nullptr, [waits = waits_](void*) { --*waits; })] {});
}

// The wait is matched under the lock, but the record needs the lock while it is being waited for.
void Event::replay_wait() {
  tutti_stream* made = nullptr;
  check(tutti_stream_create("replay", &made));
  const Owned<tutti_stream, tutti_stream_destroy> waiter(made);
  {
    const std::lock_guard lock(mutex_);
    if (pairing_.is_stale()) retire();
    check(tutti_stream_wait(made, matched(), wait_seconds()));
    pairing_.wait();
  }
  check(tutti_stream_synchronize(made));
}

// Waits are matched with records as they are queued, so a reset needs no place on the stream.
void Event::reset(const Stream* stream) {
  const std::shared_ptr<Capture> capture = stream != nullptr ? stream->capture() : nullptr;
  if (capture && external_) {
    return run_on(stream->for_ordering(), [event = shared_from_this()] { event->reset(nullptr); });
  }
  const std::lock_guard lock(mutex_);
  capture ? pairing_in(capture).retire() : retire();
}

void Event::retire() {
  if (paired_) check(tutti_event_reset(paired_.get()));
  pairing_.retire();
}

Pairing& Event::pairing_in(const std::shared_ptr<Capture>& capture) {
  const std::shared_ptr<Capture> before = capture_.lock();
  if (before && before != capture) {
    fail_argument("event {} is in use in another capture. Give each capture its own.", name_);
  }
  if (!before) captured_.emplace(paired_ != nullptr);
  capture_ = capture;
  return *captured_;
}

void Event::record_in(const std::shared_ptr<Capture>& capture, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (pairing_.has_early_wait()) {
    fail_argument(
        "a stream outside the capture is already waiting for event {}. A stream joins a capture by "
        "waiting for an event after its record.",
        name_);
  }
  Pairing& pairing = pairing_in(capture);
  Pairing::Meeting& meeting = pairing.meeting(pairing.record());
  if (!meeting.edge) meeting.edge = native_event(name_);
  check(tutti_stream_record(stream.for_ordering(), meeting.edge.get()));
  capture->races().record(stream.queue(), meeting.mark);
}

void Event::wait_in(const std::shared_ptr<Capture>& capture, const Stream& stream,
                    bool then_reset) {
  if (!paired_ && capture_.lock() != capture) {
    if (!pairing_.has_record()) return;
    fail_argument(
        "event {} was recorded outside the capture, so a replay cannot wait for it. Wait before "
        "the capture begins, or create the event with ACL_EVENT_EXTERNAL.",
        name_);
  }
  Pairing& pairing = pairing_in(capture);
  if (!paired_ && !pairing.has_record()) return;
  if (pairing.is_stale()) pairing.retire();
  Pairing::Meeting& meeting = pairing.meeting(pairing.wait());
  if (!meeting.edge) meeting.edge = native_event(name_);
  check(tutti_stream_wait(stream.for_ordering(), meeting.edge.get(), HUGE_VAL));
  capture->races().wait(stream.queue(), meeting.mark);
  if (then_reset) pairing.retire();
}

bool Event::observe(double seconds) {
  std::unique_lock lock(mutex_);
  const Races::Mark mark = latest_mark_;
  lock.unlock();
  if (!reached_within(latest_.get(), seconds)) return false;
  if (mark) Races::of_process().reached(mark);
  return true;
}

bool Event::synchronize_within(double seconds) {
  if (!observe(seconds)) return false;
  check(tutti_event_synchronize(latest_.get(), HUGE_VAL));
  return true;
}

double Event::seconds_since(const Event& start) const {
  return seconds_between(start.latest_.get(), latest_.get());
}

// Tutti gives only the time between two records, so one is made at a known time.
uint64_t Event::microseconds() const {
  struct Origin {
    Origin() {
      check(tutti_stream_record(nullptr, event.get()));
      time = std::chrono::steady_clock::now().time_since_epoch();
    }
    NativeEvent event = native_event("origin");
    std::chrono::duration<double> time{};
  };
  const Origin& origin = per_process<Origin>();
  return std::llround(1e6 *
                      (origin.time.count() + seconds_between(origin.event.get(), latest_.get())));
}

}  // namespace tutti::cann
