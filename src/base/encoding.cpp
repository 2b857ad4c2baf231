#include "base/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace tutti {

std::string decode_text(std::string_view bytes) {
  using namespace std::string_view_literals;
  struct Marked {
    std::string_view mark;
    const char* encoding;
  };
  constexpr std::array<Marked, 5> kMarks{{{"\xef\xbb\xbf", "UTF-8"},
                                          {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                          {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                          {"\xff\xfe", "UTF-16LE"},
                                          {"\xfe\xff", "UTF-16BE"}}};
  const auto* marked =
      std::ranges::find_if(kMarks, [&](const Marked& m) { return bytes.starts_with(m.mark); });
  if (marked == kMarks.end()) return std::string(bytes);
  bytes.remove_prefix(marked->mark.size());

  std::string text(bytes.size() + bytes.size() / 2, '\0');
  iconv_t converter = iconv_open("UTF-8", marked->encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail(TUTTI_ERROR_UNSUPPORTED, "this system cannot read {}. Save it as UTF-8.",
         marked->encoding);
  }
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread != 0) {
    fail_argument("line {} is not valid {}. Save it as UTF-8.", std::ranges::count(text, '\n') + 1,
                  marked->encoding);
  }
  return text;
}

}  // namespace tutti
