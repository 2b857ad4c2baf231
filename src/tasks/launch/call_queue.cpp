#include "tasks/launch/call_queue.hpp"

#include <fmt/format.h>

namespace tutti::launch {
namespace {

// What ranks compare at the end of a queue.
constexpr Digest kEndOfQueue("end of queue");

void check_collective(const tutti_call& call) {
  if (!is_known(call.kind) || !is_unordered(call.kind)) return;
  fail(TUTTI_ERROR_UNSUPPORTED, "a queue takes collectives, not a {}.", name_of(call.kind));
}

}  // namespace

CallQueue::CallQueue(const QueuePlan& plan, Monitor& monitor, SequenceSlot sequence_slot)
    : plan_(plan),
      monitor_(monitor),
      kernels_(plan.kernels),
      finished_(plan.kernels == 0),
      sequence_slot_(sequence_slot) {}

std::string CallQueue::name_call(uint64_t number) const {
  return fmt::format("call {} of group {:?}", number, plan_.group.name);
}

void CallQueue::put(uint64_t number, tutti_call call) {
  check_collective(call);
  const auto& program = plan_.program.program;
  if (call.program == nullptr && program && program->spec().kind == call.kind) {
    call.program = &plan_.program;
  }
  Entry entry{StoredCalls(plan_.group.communicator, {&call, 1})};
  const auto lock = monitor_.lock();
  monitor_.check(lock);
  if (finished_) fail_argument("{} comes after the queue was finished.", name_call(number));
  if (number < next_ || !pending_.emplace(number, std::move(entry)).second) {
    fail_argument("{} has been put already. Give each call its own number.", name_call(number));
  }
}

void CallQueue::commit(uint64_t number) {
  const auto lock = monitor_.lock();
  monitor_.check(lock);
  const auto entry = pending_.find(number);
  if (entry == pending_.end() && number >= next_) {
    fail_argument("{} has not been put.", name_call(number));
  }
  if (entry == pending_.end() || std::exchange(entry->second.committed, true)) {
    fail_argument("{} has been committed already.", name_call(number));
  }
  monitor_.changed(lock);
}

void CallQueue::wait_until_run(Monitor::Lock& lock, uint64_t number) {
  const auto awaited = [&] {
    const auto entry = pending_.find(next_);
    const char* state = entry == pending_.end()   ? "no worker has put"
                        : entry->second.committed ? "the server has not taken"
                                                  : "no worker has committed";
    return fmt::format("{}, which {}", name_call(next_), state);
  };
  const auto hopeless = [&] { return server_ended_ || (finished_ && pending_.empty()); };
  monitor_.wait(
      lock, [&] { return next_ > number || hopeless(); }, awaited);
  if (next_ > number) return;
  if (!pending_.contains(number) && finished_) {
    fail_argument("the queue was finished without {}.", name_call(number));
  }
  fail_argument("the server returned before {}. It must call tutti_queue_serve.", name_call(next_));
}

void CallQueue::wait(uint64_t number) {
  auto lock = monitor_.lock();
  wait_until_run(lock, number);
}

void CallQueue::finish() {
  auto lock = monitor_.lock();
  uint64_t end = next_;
  for (const auto& [number, entry] : pending_) {
    if (number != end || !entry.committed) break;
    ++end;
  }
  const bool whole = end - next_ == pending_.size();
  const bool was_put = pending_.contains(end);
  finished_ |= whole;
  monitor_.changed(lock);
  if (end != 0) wait_until_run(lock, end - 1);
  if (whole) return;
  fail_argument("the queue was finished, but {} was never {}.", name_call(end),
                was_put ? "committed" : "put");
}

void CallQueue::leave() {
  {
    const auto lock = monitor_.lock();
    if (--kernels_ != 0) return;
  }
  finish();
}

void CallQueue::serve(const std::function<void(const tutti_call&)>& handle) {
  {
    const auto lock = monitor_.lock();
    if (std::exchange(serving_, true)) {
      fail_argument("group {:?} is served twice. Let one worker serve it.", plan_.group.name);
    }
  }
  try {
    while (serve_next(handle)) continue;
  } catch (...) {
    // At once: peers may be kept here from a call that our server awaits in another group.
    const Error cause = monitor_.fail(current_error());
    give_up(cause);
    throw Error(cause);
  }
}

bool CallQueue::serve_next(const std::function<void(const tutti_call&)>& handle) {
  auto lock = monitor_.lock();
  monitor_.wait_for_work(lock, [&] {
    if (pending_.empty()) return finished_;
    return pending_.begin()->first == next_ && pending_.begin()->second.committed;
  });
  if (pending_.empty()) return false;
  const auto entry = pending_.begin();
  monitor_.count_calls(lock, 1);
  lock.unlock();
  try {
    handle(entry->second.calls.entries().front().call);
  } catch (...) {
    monitor_.fail(current_error().within(name_call(entry->first)));
    lock.lock();
    monitor_.count_calls(lock, -1);
    throw;
  }
  lock.lock();
  pending_.erase(entry);
  ++next_;
  monitor_.count_calls(lock, -1);
  return true;
}

void CallQueue::run(const tutti_call& call) {
  check_collective(call);
  Call checked = communicator().checker().check(call);
  const std::lock_guard lock(order_mutex_);
  if (!sequence_slot_)
    fail(TUTTI_ERROR_ABORTED, "the queue of group {:?} has failed.", plan_.group.name);
  communicator().run(checked, &*sequence_slot_);
}

// Without this, a rank that had queued fewer calls would let its next one stand in for the missing.
std::shared_ptr<Request> CallQueue::close() {
  uint64_t served = 0;
  {
    const auto lock = monitor_.lock();
    monitor_.check(lock);
    server_ended_ = true;
    served = next_;
    monitor_.changed(lock);
  }
  const std::string reason =
      fmt::format("ended its queue after {} calls. Queue the same calls on every rank.", served);
  const std::lock_guard lock(order_mutex_);
  return communicator().check_consistency(kEndOfQueue, reason,
                                          std::exchange(sequence_slot_, std::nullopt).value());
}

void CallQueue::give_up(const Error& cause) {
  const std::lock_guard lock(order_mutex_);
  if (const auto sequence_slot = std::exchange(sequence_slot_, std::nullopt)) {
    skip_calls(communicator(), {TUTTI_BARRIER}, cause, sequence_slot);
  }
}

}  // namespace tutti::launch
