#pragma once

#include "trace/merge.hpp"

namespace tutti::cli {

/// How one rank held the others up, in seconds.
struct Delays {
  double late = 0;     ///< it began collectives so long after the first rank
  double inside = 0;   ///< once all had begun, the others waited so long for it, on average
  double awaited = 0;  ///< the same for receives from it and sends to it
  uint64_t times_last = 0;
  std::string never_began;  ///< the first collective that others began, and it did not

  double worst = 0;
  std::string worst_call;

  /// A receive may be posted long before it is needed, so messages count only if there is no more.
  double total(bool has_collectives) const { return has_collectives ? late + inside : awaited; }
};

struct Blame {
  uint64_t collectives = 0;    ///< that could be compared
  std::vector<Delays> delays;  ///< in the order of the communicator's traces
  std::optional<size_t> straggler;
};

Blame find_straggler(const TracedCommunicator& communicator);

/// For a terminal.
std::string explain_traces(const TracedJob& job);
/// The JSON of Chrome's trace events, which Perfetto opens.
std::string perfetto_json(const TracedJob& job);

/// "all_reduce #17", or "recv".
std::string name_traced(const TracedCall& call);

}  // namespace tutti::cli
