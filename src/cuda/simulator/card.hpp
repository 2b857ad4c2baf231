// A simulated card runs a kernel with a host thread for each of its threads.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "cuda/launch.hpp"
#include "cuda/simulator/costs.hpp"

namespace tutti::cuda {

class SimulatedCard {
 public:
  /// Further blocks wait for these to end, so a grid that is too large hangs as it would on a GPU.
  static constexpr unsigned kResidentBlocks = 16;

  /// Returns when the kernel has ended.
  void run(int device, Kernel kernel, unsigned blocks, size_t shared_bytes, const void* arguments);

  void add(const Costs& costs);
  Costs take_costs();

 private:
  void begin_block(int device);
  void end_block(int device);

  std::mutex mutex_;
  std::condition_variable room_;
  unsigned resident_ = 0;
  Costs costs_{};
};

size_t argument_bytes(Kernel kernel);

}  // namespace tutti::cuda
