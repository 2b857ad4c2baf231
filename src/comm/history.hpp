#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "comm/signature.hpp"
#include "transport/window.hpp"

namespace tutti {

/// Writes a rank's ring of last calls. Only the driver does.
class History {
 public:
  History(Journal& journal, bool timed) : journal_(journal), timed_(timed) {}

  void record(uint64_t sequence, uint64_t signature, uint64_t count) {
    CallSlot& slot = journal_.ring[calls_ % journal_.ring.size()];
    slot.sequence.store(sequence, std::memory_order_relaxed);
    slot.signature.store(signature, std::memory_order_relaxed);
    slot.count.store(count, std::memory_order_relaxed);
    if (timed_) slot.start_ns.store(now().time_since_epoch().count(), std::memory_order_relaxed);
    // Release, paired with the acquire in read_history(): the slot is whole.
    journal_.calls.store(++calls_, std::memory_order_release);
  }

  /// For a collective whose headers led to another built-in algorithm than it began with.
  void amend(uint64_t sequence, Choice staged);

 private:
  Journal& journal_;
  bool timed_;
  uint64_t calls_ = 0;
};

/// The last calls of any rank, oldest first, from any thread. `total` gets the calls so far.
std::vector<tutti_call_record> read_history(const Journal& journal, size_t most, uint64_t& total);

/// From the fields of a slot, which may have come from another host.
std::string quote_call(uint64_t sequence, uint64_t signature, uint64_t count);

/// "all_reduce #17 (4096 float32, sum), send (8 int32, to 1)".
std::string quote_history(const Journal& journal, size_t most);

}  // namespace tutti
