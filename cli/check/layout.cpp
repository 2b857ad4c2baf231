#include "check/layout.hpp"

#include "base/error.hpp"
#include "base/number.hpp"
#include "transport/window.hpp"

namespace tutti::cli {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

[[noreturn]] void fail_form() {
  fail_argument(
      "write a layout as 8x4 (8 hosts of 4 ranks), as 3+1 (each host's ranks) or as 0,1,0,1 (each "
      "rank's host).");
}

uint32_t number(std::string_view word, uint32_t least) {
  while (word.starts_with(' ')) word.remove_prefix(1);
  while (word.ends_with(' ')) word.remove_suffix(1);
  const auto value = parse_number<uint32_t>(word);
  if (!value || *value < least) fail_form();
  return *value;
}

}  // namespace

Hosts parse_layout(const std::string& text) {
  std::vector<uint32_t> labels;
  const auto add = [&](uint32_t host, uint32_t ranks) {
    if (ranks > kMaxRanks - labels.size()) fail_argument("there are over {} ranks.", kMaxRanks);
    labels.insert(labels.end(), ranks, host);
  };
  if (text.find(',') != text.npos) {
    for (const std::string_view host : split(text, ',')) add(number(host, 0), 1);
  } else {
    uint32_t host = 0;
    for (const std::string_view term : split(text, '+')) {
      const auto factors = split(term, 'x');
      if (factors.size() > 2) fail_form();
      const uint32_t count = factors.size() == 2 ? number(factors[0], 1) : 1;
      for (uint32_t n = 0; n < count; ++n) add(host++, number(factors.back(), 1));
    }
  }
  Hosts hosts(labels);
  for (int host = 0; host < hosts.count(); ++host) {
    if (std::ssize(hosts.ranks(host)) > kMaxHostRanks) {
      fail_argument("host {} has over {} ranks.", host, kMaxHostRanks);
    }
  }
  return hosts;
}

std::string layout_mistake(const std::string& text) {
  try {
    parse_layout(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

size_t usual_half_bytes(const Hosts& hosts) {
  const int ranks = ranks_of(hosts);
  return WindowLayout(ranks, WindowLayout::usual_staging(ranks, hosts.count())).half_bytes();
}

}  // namespace tutti::cli
