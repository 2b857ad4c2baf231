#pragma once

#include "cuda/launch.hpp"

namespace tutti::cuda {

inline constexpr unsigned kBlockThreads = 256;
/// That allows a thread 128 registers.
inline constexpr unsigned kBlocksPerMultiprocessor = 2;

/// As cudaLaunchKernel takes it.
const void* entry_of(Kernel kernel);

}  // namespace tutti::cuda
