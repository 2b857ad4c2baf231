#include "transport/recorder_state.hpp"

#include <algorithm>

namespace tutti {
namespace {

// Goes back through the ring while `visit` returns true. A rank that is busy may overwrite slots
// meanwhile, but it is a stuck one whose calls matter.
void visit_newest_first(const RecorderState& recorder_state, const auto& visit) {
  // Acquire, paired with History::record(): the slots are whole.
  const uint64_t calls = recorder_state.calls.load(std::memory_order_acquire);
  for (uint64_t back = 1; back <= std::min<uint64_t>(calls, recorder_state.ring.size() - 1);
       ++back) {
    if (!visit(recorder_state.ring[(calls - back) % recorder_state.ring.size()].words())) return;
  }
}

}  // namespace

PendingCalls with_shrink(PendingCalls waits, const PendingCall& shrink) {
  if (shrink.kind != PendingCall::Kind::shrink) return waits;
  std::shift_right(waits.first.begin(), waits.first.end(), 1);
  waits.first[0] = shrink;
  ++waits.unfinished;
  return waits;
}

RankStatus status_of(const RecorderState& recorder_state, Time time) {
  RankStatus status{
      .time = nanoseconds_of(time), .calls = recorder_state.calls, .bytes = recorder_state.bytes};
  visit_newest_first(recorder_state, [&](const CallWords& call) {
    if (status.last == CallWords{}) status.last = call;
    if (call.sequence != 0) status.last_collective = call;
    return call.sequence == 0;
  });
  status.waits = with_shrink(recorder_state.waits.load(), recorder_state.shrink.load());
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
