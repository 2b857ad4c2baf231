#pragma once

#include "comm/communicator.hpp"
#include "comm/cuda/resources.hpp"

namespace tutti::cuda {

/// Where the ranks' devices are, and so how their calls travel. All ranks come to the same view.
struct GpuTopology {
  enum class Route : uint8_t {
    resident,  ///< all ranks' kernels run at once, and wait for each other
    cut,       ///< processes share a card: their kernels take turns, and their streams wait
    host,      ///< some rank cannot reach another's window
  };

  /// A collective.
  static GpuTopology survey(Communicator& communicator, Resources& resources);

  Route route = Route::host;
  size_t half_bytes = 0;
  // The rest is for the first two routes.
  Team team{};
  Pinned notes;
  bool shares_buffers = false;  ///< all ranks are threads of one process, on one card
  bool has_atomics = false;

  Note& note(int rank) const { return reinterpret_cast<Note*>(notes.on_host)[rank]; }
  void post_refusal(std::string_view reason) const;
  std::string refusal_of(int rank) const;
};

/// Returns when all ranks have come as far. One that fails on the way declines this instead.
void meet(Communicator& communicator);

}  // namespace tutti::cuda
