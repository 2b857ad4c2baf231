#pragma once

#include "comm/communicator.hpp"
#include "comm/cuda/resources.hpp"
#include "cuda/route.hpp"

namespace tutti::cuda {

/// Where the ranks' devices are, and so how their calls travel. All ranks come to the same route.
struct GpuTopology {
  /// A collective.
  static GpuTopology survey(Communicator& communicator, Resources& resources);

  Route route = Route::host;
  size_t half_bytes = 0;
  unsigned queues = 0;  ///< the fewest that a rank has
  /// The ranks of this host. A team, a note and a kernel's report number them by their place here.
  std::vector<int> members;
  // The rest is for the routes that have kernels.
  Team team{};
  Pinned notes;
  bool has_atomics = false;

  bool has_kernels() const { return route != Route::host; }
  /// The ranks that have a bit in a mask of members.
  std::vector<int> ranks_in(uint64_t mask) const;
  Note& note(int member) const { return reinterpret_cast<Note*>(notes.on_host)[member]; }
  void post_refusal(std::string_view reason) const;
  std::string refusal_of(int member) const;
};

/// Returns when all ranks have come as far. One that fails on the way declines this instead.
void meet(Communicator& communicator);

}  // namespace tutti::cuda
