// A software pipeline whose phases use the network.
#pragma once

#include "algorithms/placement.hpp"

namespace tutti {

/// The same part of every block.
struct Piece : Range {
  Value index;
};

struct TimedPhase {
  unsigned step;  ///< how many steps it runs behind the first phase
  std::function<void(const Piece&)> body;
};

/// How many steps later the neighbours may use what a phase wrote, and anyone what it transferred.
inline constexpr unsigned kLocalSteps = 1;
inline constexpr unsigned kNetworkSteps = 2;

/// Takes the call's bytes through `phases`, which ascend, in pieces of `piece_bytes`. An empty call
/// has one empty piece. A host's ranks take each step together, and start its transfers before they
/// wait for those of the step before, so the link has work while they compute.
void lockstep(Builder& p, const Placement& placement, Value piece_bytes,
              const std::vector<TimedPhase>& phases);

/// Buffers in the stage that successive pieces use in turn. Within a step the oldest piece goes
/// first. So a buffer is free in the step of its owner's last use, or the step after a neighbour's.
struct Ring {
  unsigned first_slot;
  unsigned depth;
  unsigned slots_each = 1;

  constexpr unsigned end() const { return first_slot + depth * slots_each; }
  Value offset(Builder& p, const Piece& piece) const {
    return (piece.index % depth * slots_each + first_slot) * p.slot_bytes();
  }
};

}  // namespace tutti
