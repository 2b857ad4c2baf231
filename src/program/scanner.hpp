// Reads a program's text line by line, and word by word.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace tutti::program {

/// Every method that reads throws, naming the line, if something else comes next. `what` names
/// the thing that was wanted.
class Scanner {
 public:
  /// `text` is a file's bytes, as decode_text() takes them.
  Scanner(std::string_view text, std::string file);
  Scanner(const Scanner&) = delete;

  /// Moves to the next line that holds more than a comment, if there is one. The line before must
  /// have been read to its end. The comments of the lines between are added to `skipped`.
  bool next_line(std::vector<std::string>* skipped = nullptr);
  const std::string& file() const { return file_; }
  uint32_t line() const { return line_number_; }

  /// The next word or sign; empty at the end of the line.
  std::string_view peek();
  /// From its "#" on, if nothing else is left of the line.
  std::string_view comment();
  /// Reads `token` if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  bool at_number();

  std::string_view word(const char* what);
  uint64_t number(const char* what, uint64_t most = UINT64_MAX);
  /// A word, or anything in quotes.
  std::string text(const char* what);
  /// Reads one of `names`, and returns its index.
  size_t choice(const char* what, std::span<const std::string_view> names);

  [[noreturn]] void fail_at(uint32_t line, std::string_view message) const;
  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    fail_at(line_number_, fmt::format(format, std::forward<Args>(args)...));
  }
  [[noreturn]] void fail_expected(std::string_view what);

 private:
  char escaped();

  std::string file_;
  std::string decoded_;
  std::string_view later_lines_;
  std::string_view line_;
  uint32_t line_number_ = 0;
};

/// Part of a file, made safe and short enough to quote in a message.
std::string excerpt(std::string_view text);

}  // namespace tutti::program
