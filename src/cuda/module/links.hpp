#pragma once

#include "cuda/runtime.hpp"

namespace tutti::cuda {

/// Asks NVML, which comes with the driver. Unlike CUDA, it also sees the cards that
/// CUDA_VISIBLE_DEVICES hides from this process.
CardLink find_link(const CardId& one, const CardId& other);

}  // namespace tutti::cuda
