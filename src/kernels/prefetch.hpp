// Fetching cache lines before they are needed.
#pragma once

#include <cstddef>

#include "base/types.hpp"

namespace tutti {

/// How far ahead of its stores a loop fetches. The hardware's own fetching stops at each page.
inline constexpr size_t kStoreLead = kKiB;
inline constexpr size_t kLoadLead = 2 * kKiB;  ///< likewise for its loads

inline void prefetch(const void* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(data) + at);
}

inline void prefetch_for_write(const void* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine) {
    const char* line = static_cast<const char*>(data) + at;
#if defined(__x86_64__)
    asm("prefetchw %0" : : "m"(*line));  // the builtin needs a -march flag to mean this
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

}  // namespace tutti
