#pragma once

#include <array>
#include <cstdint>

namespace tutti {

enum class CopyMethod : uint8_t {
  /// The C library's. On some CPUs its string instruction overwrites lines without fetching them.
  library,
  /// Vector loads and stores, with both sides fetched ahead.
  prefetching,
  /// Non-temporal stores. The reader then finds the bytes in memory, which is nearer to it than
  /// the cache of another die or socket.
  streaming,
};

inline constexpr std::array kCopyMethodNames = {"memcpy", "prefetching", "streaming"};

constexpr const char* name_of(CopyMethod method) {
  return kCopyMethodNames[static_cast<uint8_t>(method)];
}

}  // namespace tutti
