#include "check/gpu.hpp"

namespace tutti::cli {

std::vector<check::Scenario> gpu_scenarios(tutti_call_kind kind, Algorithm algorithm, int ranks) {
  const uint64_t slot_bytes = round_up(kCacheLine * ranks, kKiB);
  const uint64_t cell = round_down(slot_bytes / ranks, kCacheLine);
  const uint64_t chunk = algorithm == Algorithm::two_shot ? cell * ranks : cell;
  const size_t slots = gpu_staging_slots(algorithm);

  std::vector<check::Scenario> scenarios;
  for (const bool in_place : {false, true}) {
    const tutti_dtype dtype = in_place ? TUTTI_UINT8 : TUTTI_FLOAT64;
    const uint64_t element = kDtypes[dtype].size;
    for (const uint64_t bytes :
         {uint64_t{0}, element, chunk, chunk + element, (slots + 2) * chunk + element}) {
      const auto turn = static_cast<int>(scenarios.size());
      scenarios.push_back({.bytes = bytes,
                           .dtype = dtype,
                           .root = kCollectives[kind].rooted() ? turn % ranks : 0,
                           .in_place = in_place,
                           .slot_bytes = slot_bytes,
                           .stage_bytes = slots * slot_bytes});
    }
  }
  return scenarios;
}

}  // namespace tutti::cli
