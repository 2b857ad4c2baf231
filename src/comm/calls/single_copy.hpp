// Choosing between staging and a single copy, by measuring both.
#pragma once

#include <array>

#include "base/contest.hpp"
#include "comm/calls/call.hpp"

namespace tutti {

/// The ways of a contest. Staging serves first, since it is always possible.
enum CopyRoute : uint8_t { kByStaging, kInOneCopy };

/// Below this, a system call and the pinning of pages cost more than a second copy.
inline constexpr size_t kLeastSingleCopyBytes = 32 * kKiB;

/// In these, zero-copy reads the peers' inputs and touches nothing else of theirs. A broadcast or a
/// gather would gain nothing, since its two copies run at once on different cores.
inline constexpr std::array kPatternsThatOnlyRead = {Pattern::all_gather, Pattern::all_to_all,
                                                     Pattern::scatter};

static_assert(std::ranges::count(kPatternsThatOnlyRead, Pattern::broadcast) == 0,
              "the tree's broadcast uses every counter, so it cannot follow a refused read");

/// Which route wins depends on which cache the bytes fit in, so each range of sizes has a contest.
class RouteContests {
 public:
  static constexpr size_t kRanges = 4;

  static constexpr size_t range_of(size_t bytes) {
    return bytes < 128 * kKiB ? 0 : bytes < kMiB ? 1 : bytes < 8 * kMiB ? 2 : 3;
  }
  Contest& of(size_t bytes) { return contests_[range_of(bytes)]; }

 private:
  static Contest new_contest() { return {2, 64}; }

  std::array<Contest, kRanges> contests_{new_contest(), new_contest(), new_contest(),
                                         new_contest()};
};

/// Says when a collective whose buffers are not all shared offers zero-copy all the same, so that
/// its peers read its input where it is. That works only if all ranks offer, so the host's first
/// rank holds the contests and the others follow it.
class SingleCopyPolicy {
 public:
  SingleCopyPolicy(Host& host, std::optional<bool> forced);

  /// For a call of at least kLeastSingleCopyBytes that is about to start. It may begin to time it.
  bool offers(const Call& call, uint64_t sequence);

  // The wait for a late rank is no fault of either route, so the clock stands still from the
  // posting of our header until all are in.
  bool is_timing() const { return timing_.has_value(); }
  bool times_posting() const { return timing_ && !timing_->has_paused; }
  void pause();
  void resume();
  void end(CopyRoute taken);

 private:
  struct Timing {
    Contest* contest;
    CopyRoute route;
    size_t bytes;
    Time since;
    double seconds = 0;
    bool has_paused = false;
  };

  bool can_take_part(const Call& call);

  Host& host_;
  std::optional<bool> forced_;
  std::array<RouteContests, kPatternsThatOnlyRead.size()> contests_;
  std::optional<Timing> timing_;
};

}  // namespace tutti
