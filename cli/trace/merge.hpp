// Puts the traces of a job's ranks together, on one clock.
#pragma once

#include <map>
#include <optional>

#include "comm/recorder/trace_format.hpp"

namespace tutti::cli {

struct TracedRank {
  RankTrace trace;
  uint64_t shift = 0;  ///< takes its times to the job's clock, wrapping round

  int rank() const { return static_cast<int>(trace.head.rank); }
  /// From when `origin` joined its communicator to one of this rank's times.
  double nanoseconds_after(const TracedRank& origin, uint64_t time) const {
    const uint64_t start = origin.trace.head.started + origin.shift;
    return static_cast<double>(static_cast<int64_t>(time + shift - start));
  }
};

struct TracedCommunicator {
  /// One collective, on each of `ranks`; null where that rank's trace lacks it.
  using Row = std::vector<const TracedCall*>;

  std::vector<TracedRank> ranks;  ///< ascending; never empty, but some may be missing

  const TraceHead& head() const { return ranks[0].trace.head; }
  /// Its name in quotes, or else the start of its id. Safe for a terminal.
  std::string label() const;
  /// By sequence number.
  std::map<uint64_t, Row> collectives() const;
};

/// How well the clocks of several machines were matched.
struct Alignment {
  size_t clocks = 1;
  size_t by_wall_clock = 0;  ///< so many share no collective with the rest
  double error = 0;          ///< seconds by which the others may be off
};

struct TracedJob {
  std::vector<TracedCommunicator> communicators;  ///< oldest first
  Alignment alignment;
  size_t other_jobs = 0;  ///< that were left out
};

/// Reads files, and the traces in folders.
std::vector<RankTrace> load_traces(const std::vector<std::string>& paths);
/// Takes the job that started last, unless `all` are wanted as one.
TracedJob merge_traces(std::vector<RankTrace> traces, bool all);

/// Sets every rank's shift.
Alignment align_clocks(std::vector<TracedCommunicator>& communicators);

}  // namespace tutti::cli
