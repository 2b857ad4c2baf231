#include "base/encoding.hpp"

#include <iconv.h>

#include "base/error.hpp"

namespace tutti {

Converted convert_to_utf8(std::string_view bytes, const char* encoding) {
  Converted result{std::string(bytes.size() / 2 * 3, '\0'), bytes.size()};
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail(TUTTI_ERROR_UNSUPPORTED, "this system cannot read {}. Save it as UTF-8.", encoding);
  }
  char* in = const_cast<char*>(bytes.data());
  char* out = result.text.data();
  size_t room = result.text.size();
  iconv(converter, &in, &result.unread, &out, &room);
  iconv_close(converter);
  result.text.resize(result.text.size() - room);
  return result;
}

}  // namespace tutti
