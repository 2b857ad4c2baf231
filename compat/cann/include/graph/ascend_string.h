#pragma once

#include <string>

namespace ge {

class AscendString {
 public:
  AscendString() = default;
  /// Null gives the empty string.
  AscendString(const char* text) : text_(text != nullptr ? text : "") {}
  AscendString(const char* text, size_t length)
      : text_(text != nullptr ? std::string(text, length) : std::string()) {}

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
  std::string text_;
};

}  // namespace ge
