#include "text/text.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace tutti::cli {

std::string quoted_for_terminal(std::string_view text) {
  // Through JSON first, which mends broken UTF-8.
  return fmt::format("{:?}", nlohmann::json::parse(quoted_for_json(text)).get<std::string>());
}

std::string safe_for_terminal(std::string_view text) {
  const std::string quoted = quoted_for_terminal(text);
  std::string bare;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\') {
      ++at;
      if (quoted[at] != '"') bare += '\\';
    }
    bare += quoted[at];
  }
  return bare;
}

std::string quoted_for_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string in_time_units(double seconds) {
  if (seconds >= 7200) return fmt::format("{:.1f} h", seconds / 3600);
  if (seconds >= 120) return fmt::format("{:.1f} min", seconds / 60);
  if (seconds >= 1) return fmt::format("{:.1f} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.1f} ms", seconds * 1e3);
  return seconds == 0 ? "0" : fmt::format("{:.1f} us", seconds * 1e6);
}

std::string in_byte_units(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const char* prefix = "KMGTPE";
  for (; bytes >= 1024 * 1024; bytes /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", static_cast<double>(bytes) / 1024, *prefix);
}

std::string counted(uint64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

std::string in_columns(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += indent;
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:{}}", row[i], widths[i] + 2);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_errno("write to the standard output");
  }
}

}  // namespace tutti::cli
