#pragma once

#include <string>

#include "bench/case.hpp"

namespace tutti::bench {

struct SweepOptions {
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;
  int root = kRotatingRoot;
  std::string algorithm;  ///< empty: as the environment says
  bool shared = false;
  size_t min_bytes = 8;
  size_t max_bytes = 64 * kMiB;
  int factor = 2;
  int iterations = 0;  ///< 0: by time
  bool json = false;
};

/// Throws if `ranks` ranks on this host cannot run the sweep.
void check_sweep(const SweepOptions& options, int ranks);

/// Runs as one rank of the launcher's job; rank 0 prints. False if any result was wrong.
bool run_sweep(const SweepOptions& options);

}  // namespace tutti::bench
