// What commands share in writing for people, and for other programs.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::cli {

/// In quotes, with escapes for all that a terminal would act on.
std::string quoted_for_terminal(std::string_view text);
/// The same without the quotes.
std::string safe_for_terminal(std::string_view text);
/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string quoted_for_json(std::string_view text);

/// "12.4 s", "310 us".
std::string in_time_units(double seconds);
/// "1.5 MiB".
std::string in_byte_units(uint64_t bytes);
/// "1 rank", "2 ranks".
std::string counted(uint64_t number, std::string_view noun);

/// Left-aligned columns, each line after `indent`.
std::string in_columns(const std::vector<std::vector<std::string>>& rows, std::string_view indent);

/// To standard output, at once. They throw if it cannot be written.
void print_text(std::string_view text);
template <class... Args>
void print_formatted(fmt::format_string<Args...> format, Args&&... args) {
  print_text(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tutti::cli
