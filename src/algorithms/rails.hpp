// How a host's ranks divide the work on a block that all ranks share.
#pragma once

#include "algorithms/lockstep.hpp"

namespace tutti {

/// Rail j is the j-th rank of every host. There are as many as the largest host has ranks, and on a
/// smaller host each rank carries several, so it costs the others none of their senders.
int count_rails(const Hosts& hosts);

/// One rail's part of a piece.
struct Slice : Range {
  int rail;
  program::Condition in_use;  ///< if not, it is empty
};

/// One piece, cut into a slice for each of some rails. Where a piece has too few bytes for all,
/// successive pieces take successive rails, so that every rank does its part of a long call.
class Rails {
 public:
  /// `in_use` is from 1 to count_rails(). Slices begin at multiples of `unit`, counted in the
  /// piece.
  Rails(Builder& p, const Placement& placement, const Piece& piece, Value in_use, Value unit);

  /// Those that this rank carries, by rail.
  std::vector<Slice> mine() const;
  /// Records `body` for those of them that are in use.
  void for_mine(const std::function<void(const Slice&)>& body) const;

  /// Copies the slices that the neighbours carry from the input to `offset` in this rank's stage.
  void offer(Value offset) const;
  /// Copies each slice to the output, from `offset` in the stage of the rank that carries it.
  void collect(Value offset) const;

 private:
  Value position(Value rail) const { return (rail + count_ - first_) % count_; }
  /// Each rail with its rank on this host, starting with this rank's first.
  std::vector<Numbered> carriers() const;

  Builder& p_;
  const Placement& placement_;
  Piece piece_;
  int count_;
  Value in_use_;
  Value first_;  // the rail of the first slice
  Cut slices_;
};

}  // namespace tutti
