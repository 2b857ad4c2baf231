// Whose caches the engine's long copies and reductions involve.

#include <utility>

#include "engine/engine.hpp"

namespace tutti {

using program::Space;
using Traffic = Mover::Traffic;

Traffic Engine::traffic_to(const Operand& operand, const uint64_t* registers) const {
  // A rank that is alone on its host stages only for its own transfers.
  if (neighbours_.empty()) return Traffic::local;
  if (operand.space == Space::stage) return Traffic::to_staging;
  const uint64_t rank = registers[operand.rank];
  if (operand.space == Space::output && executable_->only_writes_outputs) {
    const Memory output = memory_of(Space::output, rank);
    const Memory input = memory_of(Space::input, rank);
    // In place, the lines that are overwritten have only just been read.
    const bool in_place = output.data() == input.data() && output.size() == input.size();
    if (output.size() >= least_uncached_bytes() && !in_place) return Traffic::past_cache;
  }
  const bool is_peers = rank != static_cast<uint64_t>(rank_) && host_.has(static_cast<int>(rank));
  return is_peers ? Traffic::to_peer : Traffic::local;
}

void Engine::copy_long(const Operand* operands, const uint64_t* registers, std::byte* to,
                       const std::byte* from, uint64_t bytes) {
  if (to == from) return;
  const bool from_peer = registers[operands[1].rank] != static_cast<uint64_t>(rank_);
  mover_.copy(
      std::max(traffic_to(operands[0], registers), from_peer ? Traffic::from_peer : Traffic::local),
      to, from, bytes);
}

// The job's outputs are the first of pointers_. Their order means nothing, so those that decide
// the traffic are moved to the front.
void Engine::reduce_long(const Operand* operands, const uint64_t* registers, ReduceKernel kernel,
                         const ReduceJob& job) {
  Traffic deciding = Traffic::local;
  size_t count = 0;
  for (size_t k = 0; k < job.output_count; ++k) {
    const Traffic traffic = traffic_to(operands[k], registers);
    if (traffic > deciding) count = 0;
    deciding = std::max(deciding, traffic);
    if (traffic == deciding) std::swap(pointers_[count++], pointers_[k]);
  }
  mover_.reduce(deciding, count, kernel, job);
}

}  // namespace tutti
