#pragma once

#include <tutti/fused.h>

#include "fused/measured_costs.hpp"
#include "tasks/work.hpp"

namespace tutti::fused {

/// A collective whose tiles the user's callbacks produce or consume.
struct TiledCall {
  tutti_tiled_call given;
  std::function<void(size_t first_row, size_t rows, void* tile)> produce;
  std::function<void(size_t first_row, size_t rows, const void* tile)> consume;

  const char* name() const;
  std::string describe() const;
  Digest shape() const;
  void check(const Communicator& communicator) const;
  void relocate(const Communicator& communicator, const Composite::Locate& locate);
  void run(Sequence& sequence, Workspace& workspace) const;
};

}  // namespace tutti::fused
