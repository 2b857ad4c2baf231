// `tutti tune`: which ranges are measured, and what becomes of the verdicts.
#pragma once

#include <string>
#include <vector>

#include "algorithms/tuning.hpp"
#include "tune/search.hpp"

namespace tutti::tune {

struct TuneOptions {
  std::vector<tutti_call_kind> kinds;  ///< empty: all that are tunable
  std::vector<Buffers> buffers;        ///< empty: all that the ranks' hosts allow
  tutti_dtype dtype = TUTTI_FLOAT32;
  // Of one rank's block.
  size_t min_bytes = 0;
  size_t max_bytes = 0;  ///< 0: as much as fits a usual buffer
  std::string output;
};

/// Throws if these ranks, with so many of them on this host, cannot be tuned so.
void check_tuning(const TuneOptions& options, const GroupShape& group, int local_ranks);

using Judge = std::function<Verdict(const std::vector<Choice>&, const Sampler&)>;

/// Every rank calls, and starts from the communicator's table. Rank 0 prints, and each host's first
/// rank keeps the file up to date. Returns the status to exit with.
int tune_table(tutti_comm* comm, const TuneOptions& options, const Judge& judge);

/// Does that as one rank of the launcher's job. It takes over SIGINT and SIGTERM.
int run_tuning(const TuneOptions& options);

}  // namespace tutti::tune
