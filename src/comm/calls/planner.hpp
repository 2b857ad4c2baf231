// From a call to the program that serves it. Nothing here touches a peer, a buffer or a clock.
#pragma once

#include "comm/calls/call.hpp"
#include "comm/calls/signature.hpp"
#include "comm/calls/single_copy.hpp"

namespace tutti {

/// How the peers on this host could get at a call's buffers, besides through staging memory.
enum class Sharing : uint8_t {
  none,
  mapped,    ///< they are from tutti_alloc
  readable,  ///< the system lets peers read the input where it is
};

/// What a rank runs for one call, and what it tells its peers of that.
struct Plan {
  /// All ranks that made the same call come to the same signature, but for its offer of zero-copy.
  /// Unless all of a host offer, they fall back on the `staged` that it names.
  Signature signature;
  CallDigests digests;
  UserProgram* user = nullptr;  ///< the program that it starts with, unless that is built in
  Choice first{};               ///< the built-in one; of a user's, only the slot
};

/// What a GPU's kernels can do for a call.
struct DeviceAbilities {
  bool shares_buffers;  ///< the ranks are threads on one card
  bool fits_packets;
};

class Planner {
 public:
  /// `half_bytes` is the staging memory of one call.
  Planner(const Topology& topology, bool oversubscribed, size_t half_bytes)
      : selection_(topology, oversubscribed, half_bytes), size_(topology.size()) {}

  Selection& selection() { return selection_; }
  const Selection& selection() const { return selection_; }

  /// The user's program that serves the call, if one does. `can_map` says whether one that maps
  /// buffers could.
  static UserProgram* program_for(const Call& call, Algorithm forced, bool can_map) {
    const bool serves = call.program != nullptr && (can_map || !call.program->maps_buffers) &&
                        (call.names_program || forced == Algorithm::automatic);
    return serves ? call.program : nullptr;
  }

  /// Such a call's whole plan is one look-up in the selection, and the engine alone agrees on it.
  [[gnu::always_inline]] bool is_plain(const Call& call, Algorithm forced) const {
    return !spans_hosts() && call.launch.tables == nullptr &&
           (call.program == nullptr || !call.program->maps_buffers) &&
           call.launch.bytes < kLeastSingleCopyBytes && call.op != TUTTI_SCALED_SUM &&
           !selection_.offers_zero_copy(call.kind, call.launch.bytes, forced);
  }

  /// Whether the plan would use buffers that are shared in this way. Finding out whether they are
  /// takes time, so ask this first.
  bool would_use(Sharing sharing, const Call& call, Algorithm forced) const;
  Plan plan(const Call& call, Algorithm forced, Sharing sharing) const;
  /// The built-in algorithm for a GPU. It depends on nothing that ranks in one call can differ in.
  static Algorithm on_device(const Call& call, Algorithm forced, int ranks, DeviceAbilities can);

 private:
  bool spans_hosts() const { return selection_.group().hosts > 1; }
  Choice offer(const Call& call, Algorithm forced, Sharing sharing, Choice staged) const;
  uint64_t digest_of_arguments(const Call& call) const;

  Selection selection_;
  int size_;
};

}  // namespace tutti
