#pragma once

#include <string>
#include <string_view>

namespace tutti {

/// The text of a file's bytes, in UTF-8. A byte-order mark names their encoding, and is left out.
/// Nothing is guessed: bytes without a mark are taken as they are.
std::string decode_text(std::string_view bytes);

}  // namespace tutti
