#include "tasks/launch/args_format.hpp"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "base/error.hpp"
#include "base/number.hpp"

namespace tutti::launch {
namespace {

enum class Suffix : uint8_t { none, index, index_or_all, value, value_32 };

struct Spelling {
  std::string_view word;
  Suffix suffix;
};

// By tutti_arg_kind.
constexpr auto kSpellings = std::to_array<Spelling>({
    {"i", Suffix::index_or_all},
    {"o", Suffix::index_or_all},
    {"ws", Suffix::index_or_all},
    {"t", Suffix::none},
    {"hi.hcom", Suffix::index},
    {"#", Suffix::value},
    {"i_desc", Suffix::index_or_all},
    {"o_desc", Suffix::index_or_all},
    {"i_instance", Suffix::index},
    {"o_instance", Suffix::index},
    {"", Suffix::none},
    {"ffts_addr", Suffix::none},
    {"overflow_addr", Suffix::none},
    {"t_ffts.tail", Suffix::none},
    {"t_ffts.non_tail", Suffix::none},
    {".32b", Suffix::none},
    {"#.32b", Suffix::value_32},
});
static_assert(kSpellings.size() == TUTTI_ARG_VALUE_32 + 1);

uint64_t most_of(Suffix suffix) {
  if (suffix == Suffix::value) return UINT64_MAX;
  return suffix == Suffix::value_32 ? UINT32_MAX : kMostIndex;
}

bool is_value(Suffix suffix) { return suffix == Suffix::value || suffix == Suffix::value_32; }

std::optional<tutti_arg> parse_as(tutti_arg_kind kind, std::string_view body) {
  const auto [word, suffix] = kSpellings[kind];
  if (!body.starts_with(word)) return {};
  body.remove_prefix(word.size());
  tutti_arg item{kind, -1};
  if (suffix == Suffix::none) return body.empty() ? std::optional(item) : std::nullopt;
  if (suffix == Suffix::index_or_all && body == "*") return item;

  const bool starred = !is_value(suffix) && body.ends_with('*');
  if (starred) body.remove_suffix(1);
  const auto number = parse_number<uint64_t>(body);
  if (!number || *number > most_of(suffix)) return {};
  if (is_value(suffix)) {
    item.value = *number;
  } else {
    item.index = static_cast<int32_t>(*number);
    item.folded = !starred && kind != TUTTI_ARG_QUEUE ? 1 : 0;
  }
  return item;
}

std::optional<tutti_arg> parse_item(std::string_view body) {
  for (size_t kind = 0; kind < kSpellings.size(); ++kind) {
    if (const auto item = parse_as(static_cast<tutti_arg_kind>(kind), body)) return item;
  }
  return {};
}

std::string spell_body(const tutti_arg& item) {
  if (static_cast<size_t>(item.kind) >= kSpellings.size()) {
    fail_argument("{} is not a tutti_arg_kind.", int{item.kind});
  }
  const auto [word, suffix] = kSpellings[item.kind];
  if (suffix == Suffix::none) return std::string(word);
  if (suffix == Suffix::index_or_all && item.index == -1) return fmt::format("{}*", word);
  if (is_value(suffix)) {
    if (item.value > most_of(suffix)) fail_argument("{} does not fit in 32 bits.", item.value);
    return fmt::format("{}{}", word, item.value);
  }
  if (item.index < 0 || item.index > kMostIndex) {
    fail_argument("the index of \"{}\" is {}, but must lie between 0 and {}.", word, item.index,
                  kMostIndex);
  }
  const bool starred = item.folded == 0 || item.kind == TUTTI_ARG_QUEUE;
  return fmt::format("{}{}{}", word, item.index, starred ? "*" : "");
}

void check_length(size_t bytes) {
  if (bytes <= kMostFormatBytes) return;
  fail_argument("the argument format has over {} bytes. Use {{i*}}, or fold its lists.",
                kMostFormatBytes);
}

}  // namespace

std::vector<tutti_arg> parse_format(std::string_view text) {
  constexpr size_t kMostShown = 40;
  check_length(text.size());
  std::vector<tutti_arg> items;
  for (size_t at = 0; at < text.size();) {
    const size_t end = text.find('}', at);
    const bool enclosed = text[at] == '{' && end != std::string_view::npos;
    const auto item = enclosed ? parse_item(text.substr(at + 1, end - at - 1)) : std::nullopt;
    if (!item) {
      fail_argument(
          "the argument format has {:?} at byte {}, which is no item. Write items such as {{i0*}}, "
          "{{hi.hcom0*}}, {{#7}} and {{t}}, with nothing between them.",
          text.substr(at, std::min(end - at, kMostShown) + 1), at);
    }
    items.push_back(*item);
    at = end + 1;
  }
  return items;
}

std::string spell_format(std::span<const tutti_arg> items) {
  std::string text;
  for (const tutti_arg& item : items) {
    text += '{' + spell_body(item) + '}';
    check_length(text.size());
  }
  return text;
}

}  // namespace tutti::launch
