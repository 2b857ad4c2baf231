#pragma once

#include "algorithms/blocks.hpp"

namespace tutti {

/// A part of each block, on its way through a slot of staging memory.
struct Chunk : Range {
  program::Space space;
  Value slot;
  Value cell_bytes;

  /// A cell in `owner`'s slot.
  Place cell(Value owner, int index = 0) const { return {space, owner, slot + cell_bytes * index}; }
};

using Phase = std::function<void(const Chunk&)>;

/// A slot is refilled this many chunks later. By then every peer has signalled the first phase of
/// the chunk two before the new one, which it does only after its last phase of the old.
constexpr size_t pipeline_slots(size_t phases) { return phases + 2; }

/// Takes the call's bytes through `phases`, chunk by chunk, in slots of `cells` equal cells. No
/// rank starts a phase of a chunk before all have finished its previous one. `meanwhile` needs no
/// peer, so it runs while the first phase's signal travels.
void pipeline(Builder& p, program::Space staging, int cells, const std::vector<Phase>& phases,
              const Phase& meanwhile = {});

/// The same for two phases in staging memory, of which only the root does anything in the first. It
/// waits only for a slot that it must reuse, and nobody else signals but to free one.
void pipeline_from_root(Builder& p, int cells, const Phase& offer, const Phase& take);

/// The same for two phases in the packet, where ranks differ in their bytes until they agree. If
/// all fit in one chunk, the agreement is the only round.
void pipeline_from_agreement(Builder& p, int cells, const Phase& offer, const Phase& take);

}  // namespace tutti
