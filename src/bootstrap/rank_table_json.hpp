// JSON as people save it, and values that know their place in the file.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

inline constexpr size_t kDeepestJson = 32;
inline constexpr size_t kMostJsonValues = 4'000'000;

/// Each accessor refuses what it cannot give, naming the path, the value and what was expected.
class JsonValue {
 public:
  /// Takes a file's bytes, as decode_text() does, and allows comments.
  static JsonValue parse(std::string_view bytes);

  /// A null counts as absent.
  std::optional<JsonValue> find(const char* key) const;
  JsonValue operator[](const char* key) const;
  std::vector<JsonValue> items(size_t least = 1, size_t most = SIZE_MAX) const;

  /// From an integer, or from a string of digits.
  uint32_t number(uint32_t least = 0, uint32_t most = INT32_MAX) const;
  /// From a string or a number. The limits are in characters.
  std::string text(size_t least = 0, size_t most = SIZE_MAX) const;
  bool is_string() const;

  const std::string& path() const { return path_; }
  /// "<path> is <value>, but <objection>."
  [[noreturn]] void refuse(const std::string& objection) const;

 private:
  struct Document;

  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string path)
      : document_(std::move(document)), value_(&value), path_(std::move(path)) {}
  std::string path_of(const char* key) const { return path_.empty() ? key : path_ + '.' + key; }

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace tutti
