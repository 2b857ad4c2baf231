#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "comm/calls/signature.hpp"
#include "transport/window.hpp"

namespace tutti {

/// False only in the benchmark that measures what recording costs.
#ifdef TUTTI_BENCH_WITHOUT_RECORDER
constexpr bool kRecordsCalls = false;
#else
constexpr bool kRecordsCalls = true;
#endif

/// Writes a rank's ring of last calls. Only the driver does.
class History {
 public:
  History(RecorderState& recorder_state, bool timed)
      : recorder_state_(recorder_state), timed_(timed) {}

  [[gnu::always_inline]] void record(uint64_t sequence, uint64_t signature, uint64_t count) {
    if constexpr (!kRecordsCalls) return;
    CallSlot& slot = recorder_state_.ring[calls_ % recorder_state_.ring.size()];
    slot.sequence.store(sequence, std::memory_order_relaxed);
    slot.signature.store(signature, std::memory_order_relaxed);
    slot.count.store(count, std::memory_order_relaxed);
    if (timed_) slot.start_ns.store(nanoseconds_of(now()), std::memory_order_relaxed);
    // Release, paired with the acquire in visit_newest_first(): the slot is whole.
    recorder_state_.calls.store(++calls_, std::memory_order_release);
  }

  [[gnu::always_inline]] void add_bytes(uint64_t bytes) {
    if constexpr (kRecordsCalls)
      recorder_state_.bytes.store(bytes_ += bytes, std::memory_order_relaxed);
  }

  uint64_t calls() const { return calls_; }
  const CallSlot& last() const {
    return recorder_state_.ring[(calls_ - 1) % recorder_state_.ring.size()];
  }
  /// Null if messages have pushed that collective out of the ring.
  CallSlot* find(uint64_t sequence) const;

  /// For a collective whose headers led to another built-in algorithm than it began with.
  void amend(uint64_t sequence, Choice staged);

 private:
  RecorderState& recorder_state_;
  bool timed_;
  uint64_t calls_ = 0;
  uint64_t bytes_ = 0;
};

/// The last calls of any rank, oldest first, from any thread. `total` gets the calls so far.
std::vector<tutti_call_record> read_history(const RecorderState& recorder_state, size_t most,
                                            uint64_t& total);

inline Algorithm algorithm_of(const Signature& signature) {
  const Algorithm staged = signature.staged.algorithm;
  if (!signature.offers_zero_copy) return staged;
  return staged == Algorithm::direct ? Algorithm::direct_mapped : Algorithm::zero_copy;
}

// These take any words: they may have come from another host, or another process.

tutti_call_record decode_call(const CallWords& call);
/// "all_reduce #17", or "recv".
std::string name_call(const CallWords& call);
/// "all_reduce #17 (4096 float32, sum)".
std::string quote_call(const CallWords& call);
/// The same with commas between, or "none".
std::string quote_calls(std::span<const CallWords> calls);

}  // namespace tutti
