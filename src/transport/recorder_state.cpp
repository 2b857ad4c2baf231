#include "transport/recorder_state.hpp"

#include <algorithm>

namespace tutti {
namespace {

// Goes back through both rings while `visit` returns true. A rank that is busy may overwrite slots
// meanwhile, but it is a stuck one whose calls matter. Returns the calls so far.
uint64_t visit_newest_first(const RecorderState& recorder_state, const auto& visit) {
  const DeviceState& device = recorder_state.device;
  // Acquire, paired with record_device_call() and History::record(): the slots are whole.
  uint64_t on_device = device.calls.load(std::memory_order_acquire);
  uint64_t on_host = recorder_state.calls.load(std::memory_order_acquire);
  const uint64_t total = on_device + on_host;
  const uint64_t oldest_on_device = on_device - std::min(on_device, device.ring.size() - 1);
  const uint64_t oldest_on_host = on_host - std::min(on_host, recorder_state.ring.size() - 1);
  for (bool goes_on = true;
       goes_on && (on_device > oldest_on_device || on_host > oldest_on_host);) {
    const DeviceSlot& queued = device.ring[(on_device - 1) % device.ring.size()];
    if (on_device > oldest_on_device &&
        (on_host == oldest_on_host || queued.host_calls >= on_host)) {
      --on_device;
      goes_on = visit(TimedCall{{0, queued.signature, queued.count}, 0});
    } else {
      const CallSlot& slot = recorder_state.ring[--on_host % recorder_state.ring.size()];
      goes_on = visit(TimedCall{slot.words(), slot.start_ns});
    }
  }
  return total;
}

}  // namespace

PendingCalls all_waits(PendingCalls waits, const PendingCall& shrink,
                       const PendingCall& on_device) {
  for (const PendingCall& other : {on_device, shrink}) {
    if (other.kind == PendingCall::Kind::none) continue;
    std::shift_right(waits.first.begin(), waits.first.end(), 1);
    waits.first[0] = other;
    ++waits.unfinished;
  }
  return waits;
}

std::vector<TimedCall> last_calls(const RecorderState& recorder_state, size_t most,
                                  uint64_t& total) {
  std::vector<TimedCall> calls;
  total = visit_newest_first(recorder_state, [&](const TimedCall& call) {
    if (calls.size() < most) calls.push_back(call);
    return calls.size() < most;
  });
  return calls;
}

RankStatus status_of(const RecorderState& recorder_state, Time time) {
  RankStatus status{.time = nanoseconds_of(time),
                    .calls = recorder_state.all_calls(),
                    .bytes = recorder_state.all_bytes()};
  visit_newest_first(recorder_state, [&](const CallWords& call) {
    if (status.last == CallWords{}) status.last = call;
    if (call.sequence != 0) status.last_collective = call;
    return call.sequence == 0;
  });
  status.waits = all_waits(recorder_state.waits.load(), recorder_state.shrink.load(),
                           recorder_state.device.wait.load());
  status.finished = recorder_state.finished;
  return status;
}

std::vector<CallWords> notable_calls(const RecorderState& recorder_state) {
  constexpr size_t kLast = 4;
  constexpr size_t kCollectives = kMostNotableCalls - kLast;
  std::vector<CallWords> calls;
  size_t collectives = 0;
  visit_newest_first(recorder_state, [&](const CallWords& call) {
    if (calls.size() < kLast || call.sequence != 0) calls.push_back(call);
    collectives += call.sequence != 0 ? 1 : 0;
    return calls.size() < kLast || collectives < kCollectives;
  });
  std::ranges::reverse(calls);
  return calls;
}

}  // namespace tutti
