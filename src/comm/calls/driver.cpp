#include "comm/calls/driver.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "comm/health/health.hpp"
#include "comm/recorder/tracer.hpp"
#include "transport/net/network.hpp"

namespace tutti {
namespace {

Error destroyed(int rank) {
  Error error = out_of_memory();
  if_memory_allows([&] {
    error = {TUTTI_ERROR_ABORTED,
             fmt::format("rank {} destroyed the communicator before the call had finished. Wait "
                         "for all calls first.",
                         rank),
             rank};
  });
  return error;
}

// Lets this thread go before a computation on its core whenever it is woken. From Linux 6.12 on
// that takes a short time slice. It is a convenience, so a refusal is ignored.
void wake_promptly() {
  static thread_local bool has_asked = false;
  if (std::exchange(has_asked, true)) return;
  // The kernel's sched_attr, which older C libraries do not declare.
  const struct {
    uint32_t size = 48;
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_ns = 100'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Driver::Driver(Fabric& fabric, const Settings& settings, std::string_view name, Explain explain)
    : fabric_(fabric),
      host_(fabric.host()),
      forced_(parse_algorithm(settings.algorithm)),
      timeout_(settings.timeout),
      explain_(std::move(explain)),
      recorder_(fabric, settings, name),
      runner_(fabric, settings, recorder_.history()),
      matcher_(fabric, settings, [this](Operation& operation) { finish(operation); }),
      kernels_(
          [this, staging = settings.staging] { return std::make_unique<Engine>(fabric_, staging); },
          [this](Operation& operation) { finish(operation); }),
      accesses_(fabric,
                [this](Operation& operation, const Error* error) {
                  if (error != nullptr) operation.request->error = explain_(*error, operation);
                  finish(operation, error != nullptr ? error->status() : TUTTI_OK);
                }),
      backoff_(host_.oversubscribed()),
      pool_(host_.context().progress_pool(fabric.peer_table().place_in_process())) {}

// Who drives

bool Driver::try_take() {
  // Acquire, paired with the releases of state_: the last driver's work is ours to continue.
  if ((state_.fetch_or(kDriven | kWanted, std::memory_order_acquire) & kDriven) != 0) return false;
  if (std::exchange(is_parked_, false)) host_.end_sleep();
  return true;
}

void Driver::release(std::unique_lock<std::mutex>& lock) {
  // Without a progress thread, nobody but us would ever end the requests.
  while (callers_ == 0 && unfinished_ != 0 && !prepare_pool()) {
    lock.unlock();
    step();
    lock.lock();
  }
  const bool wanted = callers_ != 0 || unfinished_ != 0;
  state_.fetch_and(~(kDriven | (wanted ? 0 : kWanted)), std::memory_order_release);
  if (callers_ != 0) {
    callers_woken_.notify_all();
  } else if (wanted) {
    pool_->schedule(*this);
  }
}

bool Driver::prepare_pool() {
  try {
    pool_->prepare(*this);
    return true;
  } catch (...) {
    Error cause = current_error();
    if_memory_allows([&] {
      cause = {cause.status(), fmt::format("rank {}: {}", host_.rank(), cause.what()),
               host_.rank()};
    });
    fabric_.fail(cause);
    return false;
  }
}

void Driver::enlist(const std::shared_ptr<Request>& request) {
  request->unfinished = request->operations.size();
  if (closed_ && request->unfinished != 0) {
    request->error = explain_(destroyed(host_.rank()), request->operations.front());
  }
  if (closed_ || request->unfinished == 0) {
    request->done.store(true, std::memory_order_release);
    return;
  }
  const size_t needed = arrivals_.size() + request->unfinished;
  if (needed > arrivals_.capacity() && !if_memory_allows([&] { arrivals_.reserve(2 * needed); })) {
    // Its turn is lost, and with it the communicator.
    fabric_.fail(out_of_memory());
    request->error = out_of_memory();
    return request->done.store(true, std::memory_order_release);
  }
  for (Operation& operation : request->operations) {
    operation.request = request.get();
    operation.timeout = timeout();
    arrivals_.push_back(&operation);
  }
  request->self = request;
  ++unfinished_;
  has_arrivals_.store(true, std::memory_order_relaxed);
  if ((state_.fetch_or(kWanted) & kDriven) != 0) host_.wake(host_.rank());
}

bool Driver::try_pass(SequenceSlot sequence_slot) {
  if (!try_take_idle()) return false;
  const bool has_come = sequence_slot.position == served_ && !host_.failed();
  if (has_come && sequence_slot.ends) ++served_;
  leave_idle();
  return has_come;
}

void Driver::try_messages(std::vector<Call>& batch) {
  bool goes_on = true;
  // Sends come first, since what we receive may depend on them.
  for (const tutti_call_kind kind : {TUTTI_SEND, TUTTI_RECV}) {
    std::erase_if(batch, [&](const Call& call) {
      return call.kind == kind && (goes_on = goes_on && try_message(call));
    });
  }
}

void Driver::issue(const std::shared_ptr<Request>& request) {
  const std::lock_guard lock(mutex_);
  enlist(request);
}

std::shared_ptr<Request> Driver::queue(Call& call, SequenceSlot sequence_slot, Attempt attempt) {
  std::shared_ptr<Request> request;
  try {
    request = std::make_shared<Request>();
    request->operations.push_back({.call = std::move(call), .sequence_slot = sequence_slot});
  } catch (const std::bad_alloc&) {
    // The turn is lost, and with it the communicator. The role must not be, or close() would hang.
    if (attempt != Attempt::not_driving) state_.fetch_and(~kDriven, std::memory_order_release);
    fabric_.fail(current_error());
    throw;
  }
  if (attempt == Attempt::started) request->operations[0].sequence = runner_.engine().sequence();
  const std::lock_guard lock(mutex_);
  if (attempt != Attempt::not_driving) {
    // Not release(), which would wake the progress thread: the caller is about to wait.
    state_.fetch_and(~kDriven, std::memory_order_release);
    if (callers_ != 0) callers_woken_.notify_all();
  }
  enlist(request);
  return request;
}

void Driver::leave(bool try_first) {
  std::unique_lock lock(mutex_);
  if (!try_take()) return;
  if (try_first && unfinished_ == 1) {
    lock.unlock();
    step();
    lock.lock();
  }
  release(lock);
}

void Driver::wait(Request& request, Time deadline, const std::function<void()>& each_tick) {
  const auto done = [&] { return request.done.load(std::memory_order_acquire); };
  if (done()) return;
  std::unique_lock lock(mutex_);
  ++callers_;
  ++request.waiters;
  for (Time time = now(), tick = time + kTick; !done() && time < deadline; time = now()) {
    if (time >= tick) {
      tick = time + kTick;
      lock.unlock();
      request.longest_wait.raise(StreamScope::least_timeout());
      each_tick();
      lock.lock();
    } else if (!closing_ && try_take()) {
      lock.unlock();
      drive(std::min(tick, deadline), done);
      lock.lock();
      release(lock);
    } else {
      host_.wake(host_.rank());  // so that the progress thread sees us, and steps aside
      callers_woken_.wait_until(lock, std::min(tick, deadline));
    }
    if (done()) break;
  }
  --request.waiters;
  --callers_;
  if (try_take()) release(lock);
}

Driver::State Driver::progress(ProgressPool::Wait& wait) {
  std::unique_lock lock(mutex_);
  // Whoever else drives, or is about to, schedules this again if it leaves anything.
  if (unfinished_ == 0 || callers_ != 0 || !try_take()) return State::idle;
  lock.unlock();
  const State next = drive_for_pool(wait);
  lock.lock();
  is_parked_ = next == State::parked;
  // A request that has come meanwhile found the role taken, and left only a wake-up.
  const bool goes_on = unfinished_ != 0 && callers_ == 0;
  state_.fetch_and(~(kDriven | (unfinished_ != 0 || callers_ != 0 ? 0 : kWanted)),
                   std::memory_order_release);
  if (callers_ != 0) callers_woken_.notify_all();
  return !goes_on ? State::idle : is_parked_ ? State::parked : State::ready;
}

void Driver::close() {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  // Counted as a caller for good, and never releasing, so that nobody drives again.
  ++callers_;
  closing_ = true;
  while (!try_take()) {
    host_.wake(host_.rank());
    callers_woken_.wait(lock);
  }
  closed_ = true;
  lock.unlock();
  pool_->remove(*this);

  step();
  // Peers that are inside a collective with us must not go on; otherwise our leaving says enough.
  const Operation* first = collectives_.empty() ? nullptr : collectives_.front();
  if (first != nullptr && first->sequence != 0 && first->role == Operation::Role::call) {
    fabric_.fail(destroyed(host_.rank()));
  }
  fail_all(destroyed(host_.rank()));
  recorder_.close();
  fabric_.leave();
}

// Driving

Driver::Next Driver::take_step(Time deadline, bool may_spin,
                               const std::function<bool()>& should_stop) {
  const bool moved = step();
  if (should_stop()) return Next::stop;
  const Time time = now();
  if (time >= next_check_) {
    check_health();
    // A check looks at every unfinished call, and there may be so many that it outlasts a tick.
    next_check_ = time + std::max<Clock::duration>(
                             kTick, std::min<Clock::duration>(10 * (now() - time), 10 * kTick));
  }
  if (time >= deadline || closing_) return Next::stop;
  if (moved || (may_spin && backoff_.pause(time))) return Next::step;
  // Two ranks that send to each other before they receive would otherwise both sleep.
  return matcher_.awaits_acceptance() && take_in_offers() ? Next::step : Next::sleep;
}

int Driver::waker() const {
  const bool started = !collectives_.empty() && collectives_.front()->sequence != 0;
  return started && kernels_.idle() ? runner_.engine().waker() : Host::kAnyone;
}

void Driver::drive(Time deadline, const std::function<bool()>& should_stop) {
  for (Next next; (next = take_step(deadline, true, should_stop)) != Next::stop;) {
    if (next == Next::step) continue;
    try {
      fabric_.sleep(waker(), std::min(deadline, next_check_),
                    [&] { return step() || should_stop() || closing_; });
    } catch (...) {
      fabric_.fail(current_error());
    }
  }
}

Driver::State Driver::drive_for_pool(ProgressPool::Wait& wait) {
  // Across hosts this thread may share its core with a computation. If it yielded, the link would
  // stand idle for a time slice; woken from sleep, it goes first.
  const bool spans_hosts = fabric_.network() != nullptr;
  if (spans_hosts) wake_promptly();
  const auto may_spin = [&] { return !spans_hosts || host_.has_polled_channels(); };
  const auto is_not_needed = [this] { return unfinished_ == 0 || callers_ != 0; };
  for (Next next; (next = take_step(Time::max(), may_spin(), is_not_needed)) != Next::stop;) {
    if (next == Next::step) {
      if (pool_->is_behind()) break;
      continue;
    }
    try {
      // Checks that fall due together cost the pool one wake-up.
      const Time until = std::chrono::ceil<std::chrono::duration<int64_t, std::centi>>(next_check_);
      const auto last_look = [&] { return step() || is_not_needed(); };
      wait.fds.clear();
      if (fabric_.park(waker(), until, last_look, pool_->doorbell(), wait)) return State::parked;
    } catch (...) {
      fabric_.fail(current_error());
    }
  }
  return State::ready;
}

bool Driver::take_in_offers() {
  try {
    return matcher_.take_in_offers();
  } catch (...) {
    fault();
    return true;
  }
}

bool Driver::step() {
  // Looked at first, so that a call whose peers did their part before the failure still finishes.
  bool failed = host_.failed();
  bool moved = has_arrivals_.load(std::memory_order_relaxed);
  try {
    if (moved) admit();
    if (!faulted_) moved |= advance_collectives();
    if (Network* network = fabric_.network(); network != nullptr && uses_channels())
      moved |= network->pump();
    if (!failed) moved |= matcher_.advance();
    if (!failed) moved |= kernels_.advance();
    if (!failed) moved |= accesses_.advance();
  } catch (...) {
    fault();
    failed = true;
  }
  if (failed) {
    if (const std::optional<Error> failure = host_.failure()) fail_all(*failure);
  }
  if (moved) {
    backoff_.reset();
    moved_since_check_ = true;
  }
  return moved;
}

bool Driver::uses_channels() const {
  return !matcher_.pending().empty() || !kernels_.idle() || !accesses_.pending().empty() ||
         runner_.engine().has_remote_access();
}

void Driver::fault() {
  faulted_ = true;
  fabric_.fail(current_error());
}

void Driver::admit() {
  {
    const std::lock_guard lock(mutex_);
    admitted_.insert(admitted_.end(), arrivals_.begin(), arrivals_.end());
    arrivals_.clear();
    has_arrivals_.store(false, std::memory_order_relaxed);
  }
  // Messages stay in admitted_ after a failure, for fail_all() to find.
  const auto position = [](const Operation* operation) {
    return operation->sequence_slot.position;
  };
  for (Operation* operation : admitted_) {
    if (operation->call.is_unordered()) continue;
    collectives_.insert(std::ranges::upper_bound(collectives_, position(operation), {}, position),
                        operation);
  }
  std::erase_if(admitted_, [](const Operation* o) { return !o->call.is_unordered(); });
  while (!admitted_.empty() && !host_.failed()) {
    Operation& message = *admitted_.front();
    recorder_.begin(message);
    if (message.access) {
      accesses_.post(message);
    } else {
      message.call.kind == TUTTI_KERNEL ? kernels_.post(message) : matcher_.post(message);
    }
    admitted_.pop_front();
  }
}

// One collective at most, so that a caller who waits for it is not kept for the next.
bool Driver::advance_collectives() {
  if (collectives_.empty() || collectives_.front()->sequence_slot.position != served_) return false;
  Operation& operation = *collectives_.front();
  const Engine& engine = runner_.engine();
  if (operation.role != Operation::Role::pass) {
    const uint64_t before = engine.progress();
    const bool starts = operation.sequence == 0;
    if (starts) {
      if (host_.failed()) return false;
      operation.sequence = engine.sequence() + 1;
      operation.stall.stop();
      if (operation.role == Operation::Role::refusal) {
        runner_.start_refusal(operation.call, operation.refusal);
      } else {
        runner_.start(operation.call, operation.sequence_slot.forced);
      }
      recorder_.begin(operation);
    }
    Tracer* tracer = recorder_.tracer();
    if (tracer != nullptr) tracer->before_step();
    const bool finished = runner_.advance(operation.call, false);
    if (tracer != nullptr) tracer->after_step(engine, finished);
    if (!finished) return starts || engine.paused() || engine.progress() != before;
  }
  served_ += operation.sequence_slot.ends ? 1 : 0;
  collectives_.pop_front();
  finish(operation);
  return true;
}

void Driver::check_health() {
  if (!std::exchange(moved_since_check_, false)) take_in_offers();
  try {
    HealthCheck health(fabric_, timeout());
    // This takes whatever a departed peer left for us, before it is blamed.
    if (!host_.failed()) matcher_.take_leftovers();
    step();
    if (host_.failed()) return;
    if (!collectives_.empty()) {
      Operation& first = *collectives_.front();
      // Whoever waits for a later collective waits for this one too.
      for (const Operation* later : collectives_) {
        first.raise_timeout(later->request->longest_wait.seconds());
      }
      if (first.sequence != 0) {
        health.check_collective(first, runner_.engine());
      } else {
        health.check_queued(first, served_ + runner_.engine().sequence());
      }
    }
    for (Operation* message : matcher_.pending())
      health.check_message(*message, matcher_.is_held_back(*message));
    std::vector<Operation*> others = kernels_.pending();
    others.insert(others.end(), accesses_.pending().begin(), accesses_.pending().end());
    for (Operation* other : others) health.check_message(*other, false);
    recorder_.show_waits(collectives_.empty() ? nullptr : collectives_.front(), runner_.engine(),
                         matcher_.pending(), others);
  } catch (...) {
    fabric_.fail(current_error());
  }
}

void Driver::finish(Operation& operation, tutti_status status) {
  recorder_.end(operation, status);
  Request& request = *operation.request;
  if (--request.unfinished != 0) return;
  const std::shared_ptr<Request> last_hold = std::move(request.self);
  const std::lock_guard lock(mutex_);
  --unfinished_;
  request.done.store(true, std::memory_order_release);
  if (callers_ != 0) callers_woken_.notify_all();
}

void Driver::fail_all(const Error& error) {
  fabric_.let_go();
  recorder_.fail(error);
  // One that was being admitted may be in two places.
  Operation* first = nullptr;
  Operation** end = &first;
  const auto note = [&](Operation* operation) {
    if (operation->next_to_fail) return;
    const bool is_running = !operation->call.is_unordered() && operation->sequence != 0;
    if (is_running && host_.failed()) runner_.abandon(operation->call);
    *end = operation;
    end = &operation->next_to_fail.emplace(nullptr);
  };
  std::ranges::for_each(collectives_, note);
  std::ranges::for_each(matcher_.pending(), note);
  std::ranges::for_each(accesses_.pending(), note);
  std::ranges::for_each(admitted_, note);
  if (faulted_) {  // perhaps for want of the memory to admit these
    const std::lock_guard lock(mutex_);
    std::ranges::for_each(arrivals_, note);
    arrivals_.clear();
  }
  kernels_.clear(note);
  collectives_.clear();
  matcher_.clear();
  accesses_.clear();
  admitted_.clear();
  while (Operation* operation = first) {
    first = operation->next_to_fail.value_or(nullptr);
    std::optional<Error>& outcome = operation->request->error;
    if (!outcome && !if_memory_allows([&] { outcome = explain_(error, *operation); }))
      outcome = error;
    finish(*operation, error.status());
  }
}

}  // namespace tutti
