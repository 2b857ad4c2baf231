// Launch descriptions, and their bytes.
#pragma once

#include <tutti/launch.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "program/program.hpp"

namespace tutti::launch {

inline constexpr size_t kMostTasks = 4096;
inline constexpr size_t kMostParts = 16;
inline constexpr size_t kMostGroups = 16;
inline constexpr size_t kMostNameBytes = 4096;
inline constexpr size_t kMostListBytes = 64 * kMiB;

/// A tutti_launch that owns what it points to.
struct Description {
  tutti_launch_kind kind{};
  uint32_t stream = 0;
  uint32_t block_dim = 0;
  std::optional<std::string> format;
  std::optional<std::string> library;
  std::optional<std::string> symbol;
  std::vector<std::string> groups;
  tutti_program program;  ///< may hold null
  std::vector<Description> parts;
};

/// Returns `count`, unless it is over `most`. Call it before allocating that many.
size_t checked_count(size_t count, size_t most, const char* what);

/// Throws unless each has the fields of its kind, within the limits. Formats are not parsed.
void validate(std::span<const Description> list);

/// "kernel \"matmul\"", "fusion of ...", and so on.
std::string describe(const Description& task);

/// Takes a valid list, and refuses one that would be too long to read.
std::string to_bytes(std::span<const Description> list);
/// Takes any bytes, and returns a valid list or throws.
std::vector<Description> from_bytes(std::string_view bytes);

}  // namespace tutti::launch
