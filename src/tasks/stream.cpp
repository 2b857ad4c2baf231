#include "tasks/stream.hpp"

#include <cmath>
#include <utility>

#include "base/thread.hpp"

namespace tutti {
namespace {

// After its last task the thread looks out this long for more, which spares whoever is queuing
// them a system call each.
constexpr std::chrono::microseconds kLinger{50};
// Tasks closer together than this are a burst.
constexpr std::chrono::microseconds kBurstGap{2};
// A caller who keeps synchronising right after queuing wakes the thread for nothing, at a few
// microseconds each time. After so many such wakes in a row, the thread looks in by itself instead.
constexpr int kVainWakes = 4;
constexpr std::chrono::microseconds kDoze{500};

}  // namespace

Stream::Stream(const std::string& name) : label_(fmt::format("stream \"{}\"", name)) {}

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  background_turn_.notify_one();
  if (background_.joinable()) background_.join();
}

void Stream::begin_capture(Capture capture) {
  const std::lock_guard lock(capture_mutex_);
  if (capture_) fail_argument("{} is being captured already.", label_);
  capture_ = std::move(capture);
  capturing_ = true;
}

void Stream::end_capture() {
  const std::lock_guard lock(capture_mutex_);
  capture_ = nullptr;
  capturing_ = false;
}

bool Stream::try_capture(const std::function<Work()>& work) {
  const std::lock_guard lock(capture_mutex_);
  if (capture_) capture_(work());
  return static_cast<bool>(capture_);
}

void Stream::submit(Work work) {
  if (capturing_ && try_capture([&] { return work; })) return;
  push(make_task(std::move(work)));
}

void Stream::submit(const std::shared_ptr<Communicator>& communicator,
                    std::span<const tutti_call> calls) {
  if (capturing_ && try_capture([&] { return StoredCalls(communicator, calls); })) return;
  if (calls.size() == 1) return push(make_task(communicator, communicator->check(calls[0])));
  push(make_task(communicator, communicator->check_batch(calls)));
}

void Stream::push(std::unique_ptr<Task> task) {
  std::unique_lock lock(mutex_);
  if (!background_.joinable()) {
    background_ = start_background_thread("tutti-stream", [this] { run_in_background(); });
  }
  // Under the lock, so that turns come in the stream's own order.
  if (queued_.size() == queued_.capacity()) queued_.reserve(2 * queued_.size() + 16);
  task->queued();  // what it takes must be given back, so nothing may throw after it
  queued_.push_back(std::move(task));
  submitted_.store(submitted_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (running_ || !std::exchange(asleep_, false)) return;
  lock.unlock();
  background_turn_.notify_one();
}

bool Stream::idle() const {
  const std::lock_guard lock(mutex_);
  // Acquire, paired with run_task(): the tasks' results are there to read.
  return finished_.load(std::memory_order_acquire) == submitted_;
}

void Stream::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = submitted_.load();
}

void Stream::check_outside() const {
  if (StreamScope::serves(this)) {
    fail_argument("a task of {} cannot wait for that same stream.", label_);
  }
}

double Stream::least_timeout() const {
  // A task that is being destroyed may still call the library, from a release function.
  const Task* const running = taken_[next_ - 1].get();
  double seconds = running != nullptr ? std::max(running->timeout(), running->longest_wait()) : 0;
  const auto note = [&](const auto& task) { seconds = std::max(seconds, task->longest_wait()); };
  std::ranges::for_each(std::span(taken_).subspan(next_), note);
  const std::lock_guard lock(mutex_);
  std::ranges::for_each(queued_, note);
  return seconds;
}

void Stream::synchronize() {
  check_outside();
  if (capturing_) fail_argument("{} is being captured. End the capture first.", label_);
  std::unique_lock lock(mutex_);
  const uint64_t until = submitted_;
  // Callers go in the order in which they came. A later one also runs later tasks, and those may
  // wait for something that an earlier one does only once it has returned.
  const uint64_t place = callers_arrived_++;
  ++callers_;
  wait_for_thread(lock, callers_woken_, INFINITY,
                  [&] { return !running_ && callers_served_ == place; });
  run_tasks(lock, until, true);
  --callers_;
  ++callers_served_;
  const std::optional<Error> failure = std::exchange(failure_, std::nullopt);
  if (finished_ != submitted_ && std::exchange(asleep_, false)) background_turn_.notify_one();
  if (failure) throw Error(*failure);
}

// The stream's thread takes what was queued when it began, and steps aside for a caller.
void Stream::run_tasks(std::unique_lock<std::mutex>& lock, uint64_t until, bool is_caller) {
  const auto go_on = [&] {
    return finished_.load(std::memory_order_relaxed) < until &&
           (is_caller || callers_.load(std::memory_order_relaxed) == 0);
  };
  running_ = true;
  const StreamScope scope(this, StreamScope::current());
  while (go_on()) {
    if (next_ == taken_.size()) {
      taken_.clear();
      taken_.swap(queued_);
      next_ = 0;
    }
    lock.unlock();
    while (next_ < taken_.size() && go_on()) run_task(taken_[next_++]);
    lock.lock();
  }
  running_ = false;
  callers_woken_.notify_all();
}

void Stream::run_task(std::unique_ptr<Task>& task) {
  try {
    const bool cancelled = finished_.load(std::memory_order_relaxed) < cancelled_;
    if (cancelled && !failure_) {
      failure_ = Error(TUTTI_ERROR_ABORTED, fmt::format("{} was cancelled.", label_));
    }
    if (failure_ && (cancelled || !continues_)) {
      task->skip(*failure_);
    } else {
      task->run(label_);
    }
  } catch (...) {
    if (!failure_) failure_ = current_error();
  }
  task.reset();
  // Release, paired with the acquire of whoever finds the stream idle: the task's results are
  // whole.
  finished_.store(finished_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

// Returns when there are tasks, but lets a burst go on first: on its heels, every task would pull
// the queue's, the allocator's and the event's cache lines away from the thread that is queuing.
void Stream::linger() const {
  uint64_t seen = finished_.load(std::memory_order_relaxed);
  const Time until = now() + kLinger;
  for (Time time = now(); time < until && callers_ == 0;) {
    for (const Time look = time + kBurstGap; time < look; time = now()) sched_yield();
    const uint64_t submitted = submitted_.load(std::memory_order_relaxed);
    if (submitted == std::exchange(seen, submitted) && submitted != finished_) return;
  }
}

void Stream::run_in_background() {
  std::unique_lock lock(mutex_);
  for (int vain_wakes = 0;;) {
    if (running_ || callers_ != 0 || finished_ == submitted_) {
      if (closing_) return;
      const uint64_t before = submitted_;
      if (vain_wakes < kVainWakes) {
        asleep_ = true;
        background_turn_.wait(lock);
        asleep_ = false;
        ++vain_wakes;
      } else {
        background_turn_.wait_for(lock, kDoze);
        if (submitted_ == before) vain_wakes = 0;
      }
      continue;
    }
    vain_wakes = 0;
    const Time start = now();
    run_tasks(lock, submitted_, false);
    // A backlog that built up behind slow tasks is no burst, and must not wait.
    if (finished_ != submitted_ && now() - start > kLinger) continue;
    lock.unlock();
    linger();
    lock.lock();
  }
}

}  // namespace tutti
