// What simulated kernels would cost on separate cards, counted while TUTTI_SIMULATOR_COUNTS is set.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>

namespace tutti::cuda {

struct Costs {
  // These two are of the block that had most, summed over kernels.

  /// How often it stood still for another card's answer, one time after another: for a batch of
  /// loads, for an atomic, or in a fence for its writes to arrive.
  uint64_t round_trips;
  /// How often it sent flags after it had polled, as if each such journey were waited for.
  uint64_t one_way_trips;

  uint64_t bytes_read_from_peers;  ///< flags too
  uint64_t bytes_written_to_peers;
  uint64_t fences;  ///< those that waited for such writes, which were all in flight until then
  uint64_t bytes_loaded;
  uint64_t batches;  ///< of loads that one thread had in flight together
  uint64_t bytes_copied_to_host;
};

}  // namespace tutti::cuda

/// Those of the calling thread's device in this process, since they were last taken.
extern "C" TUTTI_API void tutti_simulator_take_costs(tutti::cuda::Costs* costs);
