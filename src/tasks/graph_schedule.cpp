#include "tasks/graph_schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace tutti {
namespace {

Use& use_of(std::vector<Use>& uses, const std::shared_ptr<Communicator>& communicator) {
  const auto known = std::ranges::find(uses, communicator, &Use::communicator);
  return known != uses.end() ? *known : uses.emplace_back(Use{communicator});
}

std::vector<Use> uses_of(const Subgraph& graph) {
  std::vector<Use> first = graph.if_true->uses;
  if (!graph.condition) return first;
  std::vector<Use> second = graph.if_false->uses;
  for (const Use& use : second) use_of(first, use.communicator);
  for (Use& use : first) {
    const Use& other = use_of(second, use.communicator);
    use.fewest_collectives = std::min(use.fewest_collectives, other.fewest_collectives);
    use.most_collectives = std::max(use.most_collectives, other.most_collectives);
    use.messages |= other.messages;
  }
  return first;
}

std::vector<Use> uses_of(const Work& work) {
  if (const auto* graph = std::get_if<Subgraph>(&work)) return uses_of(*graph);
  if (const auto* steps = std::get_if<Composite>(&work)) return {{steps->communicator, 1, 1}};
  if (const auto* member = std::get_if<Member>(&work)) return member->uses;
  const auto* calls = std::get_if<StoredCalls>(&work);
  if (calls == nullptr) return {};
  const size_t messages = std::ranges::count_if(calls->kinds(), is_unordered);
  const size_t collectives = calls->entries().size() - messages;
  return {{calls->communicator(), collectives, collectives, messages != 0}};
}

std::string name_node(const GraphDefinition& definition, tutti_node node) {
  return fmt::format("node {} ({})", node, describe(definition.nodes[node]));
}

// Every node that could not be ordered has a predecessor of the same kind, so walking back from
// any of them must come round.
[[noreturn]] void fail_cycle(const GraphSchedule& schedule,
                             const std::vector<uint32_t>& waiting_for) {
  constexpr size_t kMostShown = 12;
  std::map<tutti_node, tutti_node> before;
  for (tutti_node node = 0; node < schedule.steps.size(); ++node) {
    if (waiting_for[node] == 0) continue;
    for (const tutti_node next : schedule.steps[node].successors) before[next] = node;
  }
  tutti_node start = before.begin()->first;
  for (size_t i = 0; i < before.size(); ++i) start = before[start];
  std::vector<std::string> names{name_node(schedule.definition, start)};
  for (tutti_node node = before[start]; names.size() <= kMostShown; node = before[node]) {
    names.push_back(names.size() < kMostShown ? name_node(schedule.definition, node) : "...");
    if (node == start) break;
  }
  fail_argument("graph \"{}\" has a cycle: {}. Remove one of its edges.", schedule.definition.name,
                fmt::join(names, " waits for "));
}

void add_edge(GraphSchedule& schedule, tutti_node before, tutti_node after) {
  schedule.steps[before].successors.push_back(after);
  ++schedule.steps[after].predecessors;
}

// A node is early while an older one has yet to make its collectives on the same communicator. It
// goes only if nothing else can, so that ranks whose edges differ still order their calls alike.
void find_order(GraphSchedule& schedule) {
  std::map<const Communicator*, std::set<tutti_node>> to_come;
  std::vector<uint32_t> waiting_for;
  for (tutti_node node = 0; node < schedule.steps.size(); ++node) {
    GraphSchedule::Step& step = schedule.steps[node];
    step.uses = uses_of(schedule.definition.nodes[node]);
    for (const Use& use : step.uses) {
      if (use.most_collectives != 0) to_come[use.communicator.get()].insert(node);
    }
    waiting_for.push_back(step.predecessors);
  }
  std::set<std::pair<bool, tutti_node>> ready;
  const auto make_ready = [&](tutti_node node) {
    const bool early = std::ranges::any_of(schedule.steps[node].uses, [&](const Use& use) {
      return use.most_collectives != 0 && *to_come[use.communicator.get()].begin() != node;
    });
    ready.emplace(early, node);
  };
  for (tutti_node node = 0; node < schedule.steps.size(); ++node) {
    if (waiting_for[node] == 0) make_ready(node);
  }
  while (!ready.empty()) {
    const tutti_node node = schedule.order.emplace_back(ready.begin()->second);
    ready.erase(ready.begin());
    for (const Use& use : schedule.steps[node].uses) {
      std::set<tutti_node>& rest = to_come[use.communicator.get()];
      rest.erase(node);
      if (!rest.empty() && ready.erase({true, *rest.begin()}) != 0) make_ready(*rest.begin());
    }
    for (const tutti_node next : schedule.steps[node].successors) {
      if (--waiting_for[next] == 0) make_ready(next);
    }
  }
  if (schedule.order.size() != schedule.steps.size()) fail_cycle(schedule, waiting_for);
}

void order_collectives(GraphSchedule& schedule) {
  std::map<const Communicator*, tutti_node> last_on;
  for (const tutti_node node : schedule.order) {
    for (const Use& use : schedule.steps[node].uses) {
      Use& total = use_of(schedule.uses, use.communicator);
      total.fewest_collectives += use.fewest_collectives;
      total.most_collectives += use.most_collectives;
      total.messages |= use.messages;
      if (use.most_collectives == 0) continue;
      const auto [last, is_first] = last_on.try_emplace(use.communicator.get(), node);
      if (!is_first) add_edge(schedule, std::exchange(last->second, node), node);
    }
  }
}

void take_in_subgraphs(GraphSchedule& schedule) {
  const auto check_limits = [&] {
    if (schedule.total_nodes <= GraphSchedule::kMostNodes &&
        schedule.depth <= GraphSchedule::kMostDepth)
      return;
    fail(TUTTI_ERROR_UNSUPPORTED,
         "graph \"{}\" has over {} nodes, or nests over {} deep. Split it.",
         schedule.definition.name, GraphSchedule::kMostNodes, GraphSchedule::kMostDepth);
  };
  schedule.total_nodes = schedule.steps.size();
  for (const tutti_node node : schedule.order) {
    const Work& work = schedule.definition.nodes[node];
    schedule.steps[node].first_record = schedule.records.size();
    if (const auto* record = std::get_if<Record>(&work)) schedule.records.push_back(record->event);
    const auto* graph = std::get_if<Subgraph>(&work);
    if (graph == nullptr) continue;
    for (const GraphSchedule* branch : {graph->if_true.get(), graph->if_false.get()}) {
      if (branch == nullptr) continue;
      schedule.total_nodes += branch->total_nodes;
      schedule.depth = std::max(schedule.depth, branch->depth + 1);
      check_limits();
      schedule.records.insert(schedule.records.end(), branch->records.begin(),
                              branch->records.end());
    }
  }
}

}  // namespace

std::vector<Edge> event_edges(const GraphDefinition& definition,
                              std::vector<tutti_node>& unmatched) {
  struct Uses {
    std::vector<tutti_node> records;
    size_t waits = 0;
  };
  std::map<const Event*, Uses> events;
  for (tutti_node node = 0; node < definition.nodes.size(); ++node) {
    if (const auto* record = std::get_if<Record>(&definition.nodes[node])) {
      events[record->event.get()].records.push_back(node);
    }
  }
  std::vector<Edge> edges;
  for (tutti_node node = 0; node < definition.nodes.size(); ++node) {
    const auto* wait = std::get_if<Wait>(&definition.nodes[node]);
    if (wait == nullptr) continue;
    auto& [records, waits] = events[wait->event.get()];
    if (records.empty()) {
      unmatched.push_back(node);
      continue;
    }
    const size_t earlier = std::ranges::lower_bound(records, node) - records.begin();
    const size_t index = wait->event->paired() ? std::min(waits++, records.size() - 1)
                                               : std::max<size_t>(earlier, 1) - 1;
    edges.emplace_back(records[index], node);
  }
  return edges;
}

std::string describe(const Work& work) {
  return std::visit(
      Overloaded{
          [](const StoredCalls& calls) {
            const auto& entries = calls.entries();
            if (entries.size() != 1) return fmt::format("batch of {} calls", entries.size());
            const tutti_call& call = entries[0].call;
            if (call.program != nullptr)
              return fmt::format("program \"{}\"", call.program->program->spec().name);
            if (call.kind == TUTTI_BARRIER || kCollectives[call.kind].uneven) {
              return std::string(name_of(call.kind));
            }
            return fmt::format("{} of {} {}", name_of(call.kind), call.count, name_of(call.dtype));
          },
          [](const Composite& composite) { return std::string(composite.name); },
          [](const Copy& copy) { return fmt::format("copy of {} bytes", copy.bytes); },
          [](const HostFunction&) { return std::string("host function"); },
          [](const Record& record) { return fmt::format("record \"{}\"", record.event->name()); },
          [](const Wait& wait) { return fmt::format("wait for \"{}\"", wait.event->name()); },
          [](const Member& member) { return member.label; },
          [](const Subgraph& graph) {
            return std::string(graph.condition ? "conditional" : "graph");
          },
      },
      work);
}

GraphSchedule::GraphSchedule(GraphDefinition given)
    : definition(std::move(given)), steps(definition.nodes.size()) {
  std::vector<tutti_node> unmatched;
  for (const auto& [before, after] : definition.edges) add_edge(*this, before, after);
  for (const auto& [record, wait] : event_edges(definition, unmatched))
    add_edge(*this, record, wait);
  if (!unmatched.empty()) {
    fail_argument("in graph \"{}\", {} has no record. Add one to the same graph.", definition.name,
                  name_node(definition, unmatched.front()));
  }
  find_order(*this);
  take_in_subgraphs(*this);
  order_collectives(*this);
  for (size_t i = 1; i < order.size(); ++i) {
    is_chain &= std::ranges::count(steps[order[i - 1]].successors, order[i]) != 0;
  }
}

}  // namespace tutti
