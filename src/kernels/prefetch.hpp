// Fetching cache lines before they are needed, and a copy that does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/types.hpp"

namespace tutti {

/// How far ahead of its stores a loop fetches. The hardware's own fetching stops at each page.
inline constexpr size_t kStoreLead = kKiB;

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

/// As memmove, for lines that another core holds or that are in no cache. The C library's string
/// instruction is slower there.
inline void copy_ahead(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kLoadLead = 2 * kStoreLead;
  size_t at = 0;
  // The distance wraps if `to` is the lower, and then a forward copy is right despite any overlap.
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  if (bytes > kLoadLead && distance >= bytes) {
    for (; at + kLoadLead < bytes; at += kCacheLine) {
      prefetch_for_write(to + at + kStoreLead, 1);
      prefetch(from + at + kLoadLead, 1);
      using Piece = char __attribute__((vector_size(16)));
      for (size_t offset = at; offset < at + kCacheLine; offset += sizeof(Piece)) {
        Piece piece;
        std::memcpy(&piece, from + offset, sizeof piece);
        std::memcpy(to + offset, &piece, sizeof piece);
      }
    }
  }
  std::memmove(to + at, from + at, bytes - at);
}

}  // namespace tutti
