#include "tasks/dot.hpp"

namespace tutti {
namespace {

// Names come from users. Graphviz gives backslashes and entities a meaning even inside quotes.
std::string in_quotes(std::string_view text) {
  constexpr size_t kMostBytes = 80;  // it cannot lay out a node of just any width
  std::string result = "\"";
  for (const char letter : text) {
    if (result.size() > kMostBytes && ((letter & 0xc0) != 0x80 || result.size() > 2 * kMostBytes))
      return result + "...\"";
    if (letter == '"' || letter == '\\') result += '\\';
    result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    if (letter == '&') result += "amp;";
  }
  return result + '"';
}

void write_graph(std::string& out, const GraphDefinition& definition, const std::string& prefix);

void write_branch(std::string& out, const std::string& from, const GraphSchedule* branch,
                  const char* role) {
  if (branch == nullptr || branch->steps.empty()) return;
  const std::string prefix = fmt::format("{}_{}_", from, role);
  out += fmt::format("subgraph cluster_{} {{\nlabel={};\n", prefix,
                     in_quotes(branch->definition.name));
  write_graph(out, branch->definition, prefix);
  out += fmt::format("}}\n{} -> {}{} [label=\"{}\", style=dotted, lhead=cluster_{}];\n", from,
                     prefix, branch->order.front(), role, prefix);
}

void write_graph(std::string& out, const GraphDefinition& definition, const std::string& prefix) {
  for (tutti_node node = 0; node < definition.nodes.size(); ++node) {
    const Work& work = definition.nodes[node];
    const auto* graph = std::get_if<Subgraph>(&work);
    const bool conditional = graph != nullptr && graph->condition;
    const std::string id = prefix + std::to_string(node);
    out += fmt::format("{} [label={}{}];\n", id,
                       in_quotes(fmt::format("{}: {}", node, describe(work))),
                       conditional ? ", shape=diamond" : "");
    if (graph == nullptr) continue;
    write_branch(out, id, graph->if_true.get(), conditional ? "true" : "runs");
    write_branch(out, id, graph->if_false.get(), "false");
  }
  for (const auto& [before, after] : definition.edges) {
    out += fmt::format("{0}{1} -> {0}{2};\n", prefix, before, after);
  }
  std::vector<tutti_node> unmatched;
  for (const auto& [record, wait] : event_edges(definition, unmatched)) {
    out += fmt::format("{0}{1} -> {0}{2} [style=dashed];\n", prefix, record, wait);
  }
  for (const tutti_node wait : unmatched) out += fmt::format("{}{} [color=red];\n", prefix, wait);
}

}  // namespace

std::string to_dot(const GraphDefinition& definition) {
  std::string out =
      fmt::format("digraph tutti {{\nlabel={};\nlabelloc=t;\ncompound=true;\nnode [shape=box];\n",
                  in_quotes(definition.name));
  write_graph(out, definition, "n");
  return out + "}\n";
}

}  // namespace tutti
