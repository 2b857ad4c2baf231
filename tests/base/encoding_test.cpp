#include "base/encoding.hpp"

#include "base/errors.hpp"

namespace tutti::test {
namespace {

using namespace std::string_view_literals;

TEST(Text, IsReadInTheEncodingThatItsMarkNames) {
  for (const std::string_view bytes :
       {"\xef\xbb\xbf#\xe2\x82\xac\xf0\x9d\x84\x9e"sv, "\xff\xfe#\0\xac\x20\x34\xd8\x1e\xdd"sv,
        "\xfe\xff\0#\x20\xac\xd8\x34\xdd\x1e"sv, "\xff\xfe\0\0#\0\0\0\xac\x20\0\0\x1e\xd1\x01\0"sv,
        "\0\0\xfe\xff\0\0\0#\0\0\x20\xac\0\x01\xd1\x1e"sv}) {
    EXPECT_EQ(decode_text(bytes), "#\u20ac\U0001d11e");
  }
  EXPECT_EQ(decode_text("\xff\xfe\xac\x20"), "\u20ac");  // it grows the most
  EXPECT_EQ(decode_text("\xff\xfe"), "");
}

TEST(Text, WithoutAMarkIsLeftAsItIs) {
  for (const std::string_view bytes : {""sv, "\xff"sv, "# caf\xe9"sv, "#\0!\0"sv}) {
    EXPECT_EQ(decode_text(bytes), bytes);
  }
}

TEST(Text, ThatBeliesItsMarkIsRefusedWithItsLine) {
  EXPECT_THAT([] { decode_text("\xff\xfe\n\0\x34\xd8!\0"sv); },
              FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "line 2 is not valid UTF-16LE"));
}

}  // namespace
}  // namespace tutti::test
