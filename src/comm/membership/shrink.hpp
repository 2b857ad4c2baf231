#pragma once

#include "comm/communicator.hpp"

namespace tutti {

struct ShrinkOptions {
  std::span<const int> exclude;
  bool abort;
  bool without_majority;
  double timeout;  ///< 0: the parent's
};

/// Agrees with the parent's other survivors on who is left, and returns their communicator. Null if
/// this rank excludes itself.
std::shared_ptr<Communicator> shrink(const std::shared_ptr<Communicator>& parent,
                                     const ShrinkOptions& options);

}  // namespace tutti
