#pragma once

#include <string>
#include <string_view>

namespace tutti {

struct Converted {
  std::string text;
  size_t unread;  ///< bytes from the first that is broken to the end; 0 if none is
};

/// `encoding` is a form of UTF-16 or UTF-32, as iconv names it.
Converted convert_to_utf8(std::string_view bytes, const char* encoding);

}  // namespace tutti
