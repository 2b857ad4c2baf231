#include "comm/windows/access_runner.hpp"

#include "comm/health/health.hpp"
#include "transport/shm/owner_copy.hpp"

namespace tutti {

Error window_was_freed(int owner) {
  return {TUTTI_ERROR_INVALID_ARGUMENT,
          fmt::format("rank {} has freed the window. Let each rank know, by a signal or a "
                      "barrier, that the others have finished with it first.",
                      owner),
          owner};
}

void AccessRunner::check_present(int peer) const {
  if (fabric_.host().has(peer) && fabric_.host().is_present(peer)) return;
  HealthCheck(fabric_, INFINITY).check_present({peer});
}

void AccessRunner::post(Operation& operation) {
  // Listed first, so that a failure reaches it.
  pending_.push_back(&operation);
  const tutti_call_kind kind = operation.call.kind;
  if (kind == TUTTI_WAIT) return;
  const int peer = operation.call.peer;
  // The memory of a dead rank of this host can still be written, and nothing would tell.
  if (fabric_.host().has(peer)) check_present(peer);

  WindowAccess& access = *operation.access;
  Channel& channel = fabric_.channel(peer);
  if (kind == TUTTI_PUT) channel.put(access.at, access.data);
  if (kind == TUTTI_GET) channel.get(access.at, access.data);
  if (kind == TUTTI_FETCH_ADD) channel.fetch_add(access.at, access.value, access.before);
  if (access.signals) {
    channel.signal({access.at.region, SignalCounter::offset_of(fabric_.rank())},
                   Channel::Signal::add, 1);
  }
  access.issued = channel.issued();
}

// Nobody is told when a window is freed. So a long wait now and then adds nothing to its counter in
// the peer's window, and sees whether that is refused.
bool AccessRunner::finds_peer_freed(const Operation& operation) const {
  constexpr std::chrono::milliseconds kProbeEvery{100};
  WindowAccess& access = *operation.access;
  const Time time = now();
  if (access.next_probe && time < *access.next_probe) return false;
  if (!std::exchange(access.next_probe, time + kProbeEvery)) return false;
  Channel& channel = fabric_.channel(operation.call.peer);
  if (channel.flush(access.issued) != Channel::Status::done) return false;
  if (channel.found_closed(access.at.region, access.issued)) return true;
  channel.signal({access.at.region, SignalCounter::offset_of(fabric_.rank())}, Channel::Signal::add,
                 0);
  access.issued = channel.issued();
  return false;
}

AccessRunner::Outcome AccessRunner::look_at_signals(const Operation& operation) const {
  const WindowAccess& access = *operation.access;
  // This comes first, since the peer may signal and then free its window.
  const bool is_peer_freed = finds_peer_freed(operation);
  serve_owner_copies();  // the signal may be behind one
  // Acquire, paired with the signal: the puts before it have landed.
  const uint64_t count =
      access.own->counter(operation.call.peer).count.load(std::memory_order_acquire);
  if (count >= access.value) return Outcome::done;
  if (is_peer_freed) check_present(operation.call.peer);
  return is_peer_freed || access.own->is_closed() ? Outcome::freed : Outcome::pending;
}

AccessRunner::Outcome AccessRunner::look_at_channel(Operation& operation) const {
  const WindowAccess& access = *operation.access;
  const int peer = operation.call.peer;
  Channel& channel = fabric_.channel(peer);
  const Channel::Status status = channel.flush(access.issued);
  operation.progress = channel.progress();
  // Only the health check can say how a peer has left, and it will.
  if (status == Channel::Status::pending || status == Channel::Status::peer_left) {
    return Outcome::pending;
  }
  if (status == Channel::Status::refused) {
    throw Error(TUTTI_ERROR_INVALID_ARGUMENT,
                fmt::format("rank {} refused an earlier access of rank {}, outside its registered "
                            "memory. Check the addresses that kernels are given.",
                            peer, fabric_.rank()),
                fabric_.rank());
  }
  if (!channel.found_closed(access.at.region, access.issued)) return Outcome::done;
  check_present(peer);
  return Outcome::freed;
}

bool AccessRunner::advance_pending() {
  bool moved = false;
  RankSet is_behind;  // a channel is ordered, so one look at it is enough
  for (auto next = pending_.begin(); next != pending_.end();) {
    const auto entry = next++;
    Operation& operation = **entry;
    const int peer = operation.call.peer;
    const bool waits = operation.call.kind == TUTTI_WAIT;
    const uint64_t progress = operation.progress;
    if (!waits && is_behind[peer]) {
      operation.progress = fabric_.channel(peer).progress();
      continue;
    }
    const Outcome outcome = waits ? look_at_signals(operation) : look_at_channel(operation);
    moved |= outcome != Outcome::pending || operation.progress != progress;
    if (outcome == Outcome::pending) {
      if (!waits) is_behind[peer] = true;
      continue;
    }
    if (outcome == Outcome::freed) {
      const Error error =
          window_was_freed(waits && operation.access->own->is_closed() ? fabric_.rank() : peer);
      finish_(operation, &error);
    } else {
      finish_(operation, nullptr);
    }
    pending_.erase(entry);
  }
  return moved;
}

}  // namespace tutti
