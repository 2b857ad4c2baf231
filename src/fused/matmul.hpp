#pragma once

#include "fused/measured_costs.hpp"
#include "fused/product.hpp"
#include "tasks/work.hpp"

namespace tutti::fused {

/// A product before an all-reduce or a reduce-scatter, or after an all-gather.
struct Matmul {
  tutti_call_kind kind;
  Product product;

  const char* name() const;
  std::string describe() const;
  Digest shape() const;
  void check(const Communicator& communicator) const;
  void relocate(const Communicator& communicator, const Composite::Locate& locate);
  void run(Sequence& sequence, Workspace& workspace) const;
};

}  // namespace tutti::fused
