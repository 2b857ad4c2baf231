// How a communicator's device calls travel, and why. The choice never changes a result's bits.
#pragma once

#include <string>

#include "base/settings.hpp"
#include "cuda/runtime.hpp"

namespace tutti::cuda {

enum class Route : uint8_t {
  one_card,      ///< kernels of one process work on each other's buffers
  peer,          ///< kernels write into each other's windows, and wait for each other
  time_sliced,   ///< processes share a card: their kernels take turns, and their streams wait
  hierarchical,  ///< like `peer` for a reduction's part within each host, and else like `host`
  host,          ///< through pinned memory and the host's collectives
};

const char* route_name(Route route);
const char* link_name(CardLink link);

/// Its calls stand in their stream's queue while they wait, and not in a kernel.
constexpr bool waits_in_streams(Route route) { return route >= Route::time_sliced; }

/// All that the choice goes by.
struct GpuLayout {
  ForcedRoute forced = ForcedRoute::automatic;
  int hosts = 1;
  int most_on_a_host = 1;
  /// The worst link between two ranks of a host, and those two.
  CardLink link = CardLink::same_card;
  int rank = 0;
  int peer = 0;
  bool is_time_sliced = false;  ///< two processes share a card
  unsigned queues = 0;          ///< the fewest that a rank has

  /// Otherwise no window is needed, and the links need not be looked at.
  bool may_use_kernels() const {
    return forced != ForcedRoute::host && most_on_a_host <= kMostRanks &&
           (hosts == 1 || most_on_a_host > 1);
  }
  void add_link(CardLink other, int one_rank, int other_rank);
};

struct RouteChoice {
  Route route;
  std::string reason;

  /// "peer, because ...".
  std::string text() const;
};

/// Throws if a forced route is impossible, or if the calls would hold up other streams.
RouteChoice choose_route(const GpuLayout& layout);

}  // namespace tutti::cuda
