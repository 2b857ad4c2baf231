#pragma once

#include <tutti_cann_abi.h>

#ifdef __GLIBCXX__
#include <ext/vstring.h>
#endif

namespace ge {

class TUTTI_CANN_VECTOR_ABI AscendString {
#ifdef __GLIBCXX__
  using Text = __gnu_cxx::__sso_string;  // unlike std::string, it has one layout under both ABIs
#else
  using Text = std::string;
#endif

 public:
  AscendString() = default;
  /// Null gives the empty string.
  AscendString(const char* text) : text_(text != nullptr ? text : "") {}
  AscendString(const char* text, size_t length)
      : text_(text != nullptr ? Text(text, length) : Text()) {}

  /// Never null.
  const char* GetString() const { return text_.c_str(); }
  size_t GetLength() const { return text_.size(); }

  friend bool operator==(const AscendString& a, const AscendString& b) {
    return a.text_ == b.text_;
  }
  friend bool operator!=(const AscendString& a, const AscendString& b) {
    return a.text_ != b.text_;
  }
  friend bool operator<(const AscendString& a, const AscendString& b) { return a.text_ < b.text_; }

 private:
  Text text_;
};

}  // namespace ge
