#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace tutti {

/// Empty unless all of `text` is one number that a T holds. An integer may be given a base.
template <class T>
std::optional<T> parse_number(std::string_view text, auto... base) {
  T number{};
  const auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace tutti
