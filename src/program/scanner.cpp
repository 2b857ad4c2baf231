#include "program/scanner.hpp"

#include <algorithm>

#include "base/encoding.hpp"
#include "base/number.hpp"
#include "program/syntax.hpp"

namespace tutti::program {

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 40;
  std::string quoted = "\"";
  for (const unsigned char c : text.substr(0, kLongest)) {
    quoted += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\\x{:02x}", c);
  }
  return quoted + (text.size() > kLongest ? "...\"" : "\"");
}

Scanner::Scanner(std::string_view text, std::string file) : file_(std::move(file)) {
  try {
    later_lines_ = decoded_ = decode_text(text);
  } catch (const Error& error) {
    throw error.within(file_);
  }
}

bool Scanner::next_line(std::vector<std::string>* skipped) {
  if (!peek().empty()) fail_expected("the end of the line");
  while (!later_lines_.empty()) {
    const size_t length = std::find_if(later_lines_.begin(), later_lines_.end(),
                                       [](char c) { return c == '\n' || c == '\r'; }) -
                          later_lines_.begin();
    line_ = later_lines_.substr(0, length);
    later_lines_.remove_prefix(length);
    later_lines_.remove_prefix(later_lines_.starts_with("\r\n") ? 2 : !later_lines_.empty());
    ++line_number_;
    if (!peek().empty()) return true;
    if (skipped != nullptr && !comment().empty()) skipped->emplace_back(comment());
  }
  return false;
}

std::string_view Scanner::peek() {
  while (line_.starts_with(' ') || line_.starts_with('\t')) line_.remove_prefix(1);
  if (line_.empty() || line_.front() == '#') return {};
  if (line_.starts_with("<-")) return line_.substr(0, 2);
  const auto* end = std::find_if_not(line_.begin(), line_.end(), syntax::is_word_character);
  return line_.substr(0, std::max<size_t>(1, end - line_.begin()));
}

std::string_view Scanner::comment() {
  return peek().empty() ? line_.substr(0, line_.find_last_not_of(" \t") + 1) : "";
}

bool Scanner::accept(std::string_view token) {
  if (peek() != token) return false;
  line_.remove_prefix(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail_expected(excerpt(token));
}

bool Scanner::at_number() {
  const std::string_view token = peek();
  return !token.empty() && token.front() >= '0' && token.front() <= '9';
}

std::string_view Scanner::word(const char* what) {
  const std::string_view token = peek();
  if (token.empty() || !syntax::is_word_character(token.front())) fail_expected(what);
  line_.remove_prefix(token.size());
  return token;
}

uint64_t Scanner::number(const char* what, uint64_t most) {
  if (!at_number()) fail_expected(what);
  const std::string_view token = word(what);
  const bool hexadecimal = token.starts_with("0x") || token.starts_with("0X");
  const auto result =
      parse_number<uint64_t>(token.substr(hexadecimal ? 2 : 0), hexadecimal ? 16 : 10);
  if (!result || *result > most) {
    fail("{} must be a whole number from 0 to {}, not {}.", what, most, excerpt(token));
  }
  return *result;
}

char Scanner::escaped() {
  const std::string_view code = line_.substr(0, line_.starts_with('x') ? 3 : 1);
  line_.remove_prefix(code.size());
  if (code == "\"" || code == "\\") return code.front();
  const auto byte = code.size() == 3 ? parse_number<uint8_t>(code.substr(1), 16) : std::nullopt;
  if (!byte) fail(R"(a backslash must begin \", \\ or \xNN.)");
  return static_cast<char>(*byte);
}

std::string Scanner::text(const char* what) {
  std::string result;
  if (accept("\"")) {
    while (result.size() <= kMostTextBytes) {
      if (line_.empty()) fail("{} lacks its closing quote.", what);
      const char c = line_.front();
      line_.remove_prefix(1);
      if (c == '"') break;
      result += c == '\\' ? escaped() : c;
    }
  } else {
    result = word(what);
  }
  if (result.size() > kMostTextBytes) fail("{} is over {} bytes long.", what, kMostTextBytes);
  return result;
}

size_t Scanner::choice(const char* what, std::span<const std::string_view> names) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (accept(names[index])) return index;
  }
  fail_expected(fmt::format("{} ({})", what, fmt::join(names, ", ")));
}

void Scanner::fail_at(uint32_t line, std::string_view message) const {
  fail_argument("{}:{}: {}", file_, std::max(line, 1U), message);
}

void Scanner::fail_expected(std::string_view what) {
  const std::string_view token = peek();
  if (token.empty()) fail("expected {}, but the line ends.", what);
  const bool is_word = syntax::is_word_character(token.front());
  fail("expected {}, but found {}.", what, excerpt(is_word ? token : line_));
}

}  // namespace tutti::program
