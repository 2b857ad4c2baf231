// Argument formats as text, and as items.
#pragma once

#include <tutti/launch.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::launch {

inline constexpr size_t kMostFormatBytes = 65536;
inline constexpr int32_t kMostIndex = 65535;

/// Takes any bytes. Throws, naming the place, unless they are a format.
std::vector<tutti_arg> parse_format(std::string_view text);
std::string spell_format(std::span<const tutti_arg> items);

}  // namespace tutti::launch
