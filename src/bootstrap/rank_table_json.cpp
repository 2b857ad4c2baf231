#include "bootstrap/rank_table_json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/number.hpp"

namespace tutti {
namespace {

using Json = nlohmann::json;

// Printable ASCII, of a length that suits a message.
std::string brief(const Json& value) {
  constexpr size_t kLongest = 80;
  if (value.is_object()) return "an object";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  const bool cut = value.is_string() && value.get_ref<const std::string&>().size() > kLongest;
  const Json shown = cut ? Json(value.get_ref<const std::string&>().substr(0, kLongest)) : value;
  return shown.dump(-1, ' ', true, Json::error_handler_t::replace) + (cut ? "..." : "");
}

// Builds the tree as the library would, but stops at the limits, and notes repeated keys.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, std::set<const Json*>& repeated) : next_(&root), repeated_(repeated) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    const auto [entry, fresh] = open_.back()->emplace(name, nullptr);
    next_ = &*entry;
    if (fresh) return true;
    repeated_.insert(next_);
    // Kept, lest a later value get the address of a repeated one inside it.
    replaced_.push_back(std::move(*next_));
    return true;
  }

  bool parse_error(size_t /*offset*/, const std::string& token,
                   const Json::exception& error) override {
    // The library's message has a tag in front, and may quote any amount of any bytes.
    std::string why = error.what();
    why.erase(0, why.find(' ') + 1);
    if (const size_t at = why.rfind('\'' + token + '\''); at != std::string::npos) {
      why.replace(at, token.size() + 2,
                  brief(token.substr(token.size() - std::min<size_t>(token.size(), 24))));
    }
    fail_argument(
        "not JSON: {}. Just before that place, look for a comma too many or too few, or "
        "a placeholder.",
        why);
  }

 private:
  bool add(Json value) {
    if (++values_ > kMostJsonValues) {
      fail_argument("it is over the limit of {} JSON values.", kMostJsonValues);
    }
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kDeepestJson) {
      fail_argument("it nests deeper than the limit of {} levels.", kDeepestJson);
    }
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json* next_;
  std::set<const Json*>& repeated_;
  std::vector<Json*> open_;
  std::vector<Json> replaced_;
  size_t values_ = 0;
};

std::string between(size_t least, size_t most) {
  if (most == SIZE_MAX) return fmt::format("at least {}", least);
  return least == 0 ? fmt::format("at most {}", most) : fmt::format("{} to {}", least, most);
}

}  // namespace

struct JsonValue::Document {
  Json root = Json::object();
  std::set<const Json*> repeated;  // refused only if read: people repeat keys such as "comment"
};

JsonValue JsonValue::parse(std::string_view bytes) {
  const std::string text = decode_text(bytes);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) fail_argument("it is empty.");
  // The library would take it for the end.
  if (text.find('\0') != std::string::npos) {
    fail_argument("not JSON: it holds a zero byte. Save it as UTF-8.");
  }

  const auto document = std::make_shared<Document>();
  Builder builder(document->root, document->repeated);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return {document, document->root, ""};
}

std::optional<JsonValue> JsonValue::find(const char* key) const {
  if (!value_->is_object()) refuse("must be an object");
  const auto found = value_->find(key);
  if (found == value_->end()) return std::nullopt;
  if (document_->repeated.contains(&*found)) {
    fail_argument("{} is given twice. Keep one.", path_of(key));
  }
  if (found->is_null()) return std::nullopt;
  return JsonValue(document_, *found, path_of(key));
}

JsonValue JsonValue::operator[](const char* key) const {
  std::optional<JsonValue> found = find(key);
  if (!found) fail_argument("{} is missing.", path_of(key));
  return std::move(*found);
}

std::vector<JsonValue> JsonValue::items(size_t least, size_t most) const {
  if (!value_->is_array()) refuse("must be a list");
  if (value_->size() < least || value_->size() > most) refuse("must have " + between(least, most));
  std::vector<JsonValue> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) {
    items.push_back({document_, item, fmt::format("{}[{}]", path_, items.size())});
  }
  return items;
}

uint32_t JsonValue::number(uint32_t least, uint32_t most) const {
  const std::string digits = is_string() || value_->is_number_unsigned() ? text() : "";
  const auto number = parse_number<uint32_t>(digits);
  if (!number || *number < least || *number > most) {
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  }
  return *number;
}

std::string JsonValue::text(size_t least, size_t most) const {
  if (!is_string() && !value_->is_number()) refuse("must be a string");
  std::string text = is_string() ? value_->get<std::string>() : value_->dump();
  const size_t length =
      std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  if (length < least || length > most) refuse("must have " + between(least, most) + " characters");
  return text;
}

bool JsonValue::is_string() const { return value_->is_string(); }

void JsonValue::refuse(const std::string& objection) const {
  fail_argument("{} is {}, but {}.", path_.empty() ? "the top level" : path_, brief(*value_),
                objection);
}

}  // namespace tutti
