#include "bootstrap/slurm.hpp"

#include <charconv>

namespace tutti {
namespace {

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_count(std::string_view& text, int& count) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  text.remove_prefix(stop - text.data());
  return error == std::errc() && count > 0;
}

}  // namespace

std::string first_slurm_node(std::string_view nodes) {
  std::string name;
  for (;;) {
    const size_t stop = nodes.find_first_of(",[");
    name += nodes.substr(0, stop);
    if (stop == std::string_view::npos || nodes[stop] == ',') return name;
    nodes.remove_prefix(stop + 1);
    const size_t digits = nodes.find_first_not_of("0123456789");
    const size_t close = nodes.find(']');
    if (digits == 0 || close == std::string_view::npos) return "";
    name += nodes.substr(0, digits);
    nodes.remove_prefix(close + 1);
  }
}

int slurm_tasks_on(std::string_view counts, int node) {
  do {
    int tasks = 0;
    int nodes = 1;
    if (!take_count(counts, tasks)) return 0;
    if (skip(counts, "(x") && !(take_count(counts, nodes) && skip(counts, ")"))) return 0;
    if (node < nodes) return tasks;
    node -= nodes;
  } while (skip(counts, ","));
  return 0;
}

}  // namespace tutti
