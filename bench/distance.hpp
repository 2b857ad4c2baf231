// Whether two ranks' cores share a cache just now. A virtual machine does not say, and changes it.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <vector>

#include "contestant.hpp"

namespace tutti::bench {

enum class Distance { near, far, any };

inline constexpr std::array kDistanceNames = {"near", "far", "any"};

/// Both ranks of `world` use it together.
class DistanceProbe {
 public:
  explicit DistanceProbe(tutti_comm* world);

  /// Near if the ranks exchange 256 KiB sooner by ordinary stores than by streaming ones, and far
  /// if those are much faster. Otherwise it is `any`.
  Distance measure();

 private:
  double time_exchange(bool streaming);

  tutti_comm* world_;
  Buffer mine_;
  const std::byte* theirs_;
  std::vector<std::byte> data_;
};

}  // namespace tutti::bench
