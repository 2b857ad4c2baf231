// If the network is cut as a grow ends, it may have succeeded on one side and failed on the other.
// No exchange of messages can rule that out. Then the one side holds the new communicator and the
// other only its parent, and at most one of them may go on. The doubt lasts until a collective has
// succeeded, since all ranks must have begun that.
#pragma once

#include <atomic>
#include <vector>

#include "transport/ballot.hpp"

namespace tutti {

/// `succeeded` is how many collectives of the communicator have succeeded so far.
class GrowDoubts {
 public:
  /// For a new communicator, before anyone else has it.
  void note_parents(std::vector<RankSet> parents) { parents_ = std::move(parents); }
  /// The communicators that some ranks may have been left with. A shrink needs a majority of each.
  std::vector<RankSet> rival_parents(uint64_t succeeded) const {
    return succeeded == 0 ? parents_ : std::vector<RankSet>();
  }

  void note_failed_grow(uint64_t succeeded) { failed_after_ = succeeded; }
  /// If so, a rank that says goodbye may be going on in the new communicator.
  bool may_have_grown(uint64_t succeeded) const { return succeeded == failed_after_; }

 private:
  std::vector<RankSet> parents_;
  std::atomic<uint64_t> failed_after_{UINT64_MAX};
};

}  // namespace tutti
