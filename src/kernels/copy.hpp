// The ways in which a core can copy, and results that are written past the cache.
#pragma once

#include "base/copy_method.hpp"
#include "kernels/reduce.hpp"

namespace tutti {

/// As memmove, by any method. A release that follows orders all of its stores.
void copy_bytes(CopyMethod method, std::byte* to, const std::byte* from, size_t bytes);

/// As run_kernel(), and with the same bits, but with non-temporal stores to the first `streamed`
/// outputs. A release that follows orders those too.
void reduce_bytes(ReduceKernel kernel, const ReduceJob& job, size_t streamed);

/// An output of this size would be gone from the cache before its owner read it.
size_t least_uncached_bytes();

}  // namespace tutti
