#pragma once

#include "base/mapping.hpp"
#include "base/published.hpp"
#include "comm/recorder/trace_format.hpp"

namespace tutti {

/// A trace as it is written: straight into a mapped file, so that it outlives any end of the
/// process. One thread at a time writes.
class TraceFile {
 public:
  /// With no `folder` it is kept in memory. It fills in what `head` says of the format and process.
  TraceFile(const std::string& folder, size_t bytes, TraceHead head);

  void append(const TraceEvent& event);
  void note_failure(std::string_view text);
  /// Gives back the room that was not used. Nothing is appended afterwards.
  void close();

  /// Oldest first. Any thread may call.
  std::vector<TraceEvent> last_events(unsigned types, size_t most) const;

 private:
  TraceHead& head() const { return *reinterpret_cast<TraceHead*>(mapping_.data()); }
  AtomicWords<TraceEvent>& slot(uint64_t event) const {
    return reinterpret_cast<AtomicWords<TraceEvent>*>(&head() + 1)[event % slots_];
  }

  Descriptor file_;
  Mapping mapping_;
  uint64_t slots_;
  std::atomic<uint64_t> written_{0};
};

}  // namespace tutti
