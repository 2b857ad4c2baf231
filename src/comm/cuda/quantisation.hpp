#pragma once

#include <functional>
#include <memory>

#include "comm/calls/call.hpp"

namespace tutti {

class Communicator;

/// What a quantised all-reduce adds to the plain call. Its bits depend on how the host's code cuts
/// it up, so whoever knows that code fills this in.
struct DeviceQuantisation {
  tutti_dtype format;
  size_t block;
  size_t width;  ///< a chunk has so many values for each rank
  /// Makes the call on host memory, for a whole number of chunks or the rest.
  std::function<void(const std::shared_ptr<Communicator>&, const EvenCall&)> run_on_host;
};

}  // namespace tutti
