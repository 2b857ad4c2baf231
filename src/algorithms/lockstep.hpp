// A software pipeline whose phases use the network.
#pragma once

#include "algorithms/placement.hpp"

namespace tutti {

/// The same part of every block.
struct Piece : Range {
  Value index;
};

/// An empty call has one empty piece.
template <class Number>
Number count_pieces(Number bytes, Number most_bytes) {
  return (greater<Number>(bytes, 1) - 1) / most_bytes + 1;
}

/// The call's bytes in as few pieces as can be. They are equally long, so that the last one's
/// transfers are no shorter than the others'.
class Pieces {
 public:
  /// `most_bytes` are whole elements.
  Pieces(Builder& p, Value most_bytes);

  Value count() const { return count_; }
  Piece operator[](Value index) const { return {cut_[index], index}; }

 private:
  Value count_;
  Cut cut_;
};

struct TimedPhase {
  unsigned step;  ///< how many steps it runs behind the first phase
  std::function<void(const Piece&)> body;
};

/// How many steps later the neighbours may use what a phase wrote, and anyone what it transferred.
inline constexpr unsigned kLocalSteps = 1;
inline constexpr unsigned kNetworkSteps = 2;

/// Takes the pieces through `phases`, which ascend. A host's ranks take each step together, and
/// start its transfers before they wait for those of the step before, so the link has work while
/// they compute.
void lockstep(Builder& p, const Placement& placement, const Pieces& pieces,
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
