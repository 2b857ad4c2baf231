#pragma once

#include <functional>

#include "comm/communicator.hpp"

namespace tutti::fused {

/// Takes chunks through phases of computing with a collective after each, which the progress thread
/// advances while this thread computes.
///
/// Phases and collectives come in an order that no timing changes. So ranks whose phases fail alike
/// have made the same collectives, and their communicator lives on.
struct Pipeline {
  size_t chunks;
  size_t lag;  ///< each phase runs so many chunks behind the one before
  size_t phases;
  /// Works on what the last phase's collective has brought, and starts its own.
  std::function<std::shared_ptr<Request>(size_t phase, size_t chunk)> start;
  /// Works on what the last collective has brought.
  std::function<void(size_t chunk)> finish;
  /// Work that needs no chunk, or null. It runs once, before the first wait.
  std::function<void()> meanwhile;

  /// Even if it throws, no collective is still under way.
  void run(Communicator& communicator) const;
};

}  // namespace tutti::fused
