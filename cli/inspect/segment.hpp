// Reads a host's shared segment from outside the job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/copy_method.hpp"
#include "base/descriptor.hpp"
#include "transport/recorder_state.hpp"

namespace tutti::cli {

/// Ranks and hosts in it are in range. Anything else may be nonsense.
struct SegmentCopy {
  struct Member {
    int rank;
    Identity identity;  ///< zeros during set-up
    RankStatus status;
    bool closed;
    std::vector<CallWords> last_calls;
    std::optional<CopyMethod> staging;
    uint64_t single_copies;
    std::string cuda_route;
  };

  uint64_t communicator;
  std::vector<int> host_of;
  std::vector<Member> members;      ///< the host's ranks
  std::vector<GossipEntry> gossip;  ///< by rank: the latest that any member has; edition 0 if none
  std::string failure;
};

/// It copies and never maps, so it commits no page and no bytes can crash it. Empty if no rank has
/// written to the segment yet. Throws if it is of another version, or damaged.
std::optional<SegmentCopy> copy_segment(const Descriptor& segment);

}  // namespace tutti::cli
