// Graphs.

#include <climits>

#include "api/task_handles.hpp"
#include "tasks/dot.hpp"
#include "tasks/graph.hpp"
#include "tasks/graph_launch.hpp"

using namespace tutti;

struct tutti_graph {
  Graph graph;
  std::string dot;
};

namespace {

Graph& open_graph(tutti_graph* graph) {
  check_own(required(graph, "the graph").graph.inherited(), "graph");
  return graph->graph;
}

bool ask(int (*condition)(void*), void* context) {
  const uint64_t errors_before = errors_so_far();
  const int answer = condition(context);
  if (answer >= 0) return answer != 0;
  fail_callback("a condition", static_cast<tutti_status>(-std::max(answer, -INT_MAX)),
                errors_before);
}

std::shared_ptr<const GraphSchedule> plan_or_nothing(tutti_graph* graph) {
  return graph != nullptr ? open_graph(graph).schedule()
                          : std::make_shared<GraphSchedule>(GraphDefinition{});
}

std::vector<tutti_binding> checked_bindings(const tutti_binding* given, size_t count) {
  if (count == 0) return {};
  std::vector<tutti_binding> bindings(&required(given, "the array of bindings"), given + count);
  std::erase_if(bindings, [](const tutti_binding& binding) { return binding.bytes == 0; });
  const auto start = [](const tutti_binding& b) { return reinterpret_cast<uintptr_t>(b.from); };
  std::ranges::sort(bindings, {}, start);
  uintptr_t end = 0;
  for (const tutti_binding& binding : bindings) {
    if (binding.from == nullptr || binding.to == nullptr) fail_argument("a binding holds null.");
    if (start(binding) < end)
      fail_argument("two bindings cover {}. Keep them apart.", binding.from);
    if (__builtin_add_overflow(start(binding), binding.bytes, &end)) {
      fail_argument("a binding of {} bytes is more than any memory holds.", binding.bytes);
    }
  }
  return bindings;
}

}  // namespace

void tutti::add_to_graph(tutti_graph* graph, Work work, tutti_node* node) {
  const tutti_node added = ::open_graph(graph).add(std::move(work));
  if (node != nullptr) *node = added;
}

tutti_status tutti_graph_create(const char* name, tutti_graph** graph) {
  return guarded([&] {
    required(graph, "the place for the new graph") = nullptr;
    *graph = new tutti_graph{Graph(name_or_number(name, "graph"))};
  });
}

tutti_status tutti_graph_destroy(tutti_graph* graph) {
  return guarded([&] {
    if (graph != nullptr) dispose(graph, graph->graph.inherited());
  });
}

tutti_status tutti_graph_add_calls(tutti_graph* graph, tutti_comm* comm, const tutti_call* calls,
                                   size_t count, tutti_node* node) {
  return guarded([&] {
    tutti::open(comm);
    add_to_graph(graph, StoredCalls(comm->communicator, read_calls(calls, count)), node);
  });
}

tutti_status tutti_graph_add_copy(tutti_graph* graph, void* to, const void* from, size_t bytes,
                                  tutti_node* node) {
  return guarded([&] { add_to_graph(graph, checked_copy(to, from, bytes), node); });
}

tutti_status tutti_graph_add_function(tutti_graph* graph, tutti_host_function function,
                                      void* context, tutti_release_function release,
                                      tutti_node* node) {
  return guarded([&] {
    pass_context(context, release, [&](std::shared_ptr<void> owned) {
      add_to_graph(graph, checked_function(function, std::move(owned)), node);
    });
  });
}

tutti_status tutti_graph_add_record(tutti_graph* graph, tutti_event* event, tutti_node* node) {
  return guarded([&] { add_to_graph(graph, Record{tutti::open(event)}, node); });
}

tutti_status tutti_graph_add_wait(tutti_graph* graph, tutti_event* event, tutti_node* node) {
  return guarded([&] { add_to_graph(graph, Wait{tutti::open(event)}, node); });
}

tutti_status tutti_graph_add_conditional(tutti_graph* graph, int (*condition)(void* context),
                                         void* context, tutti_release_function release,
                                         tutti_graph* if_true, tutti_graph* if_false,
                                         tutti_node* node) {
  return guarded([&] {
    if (condition == nullptr) fail_argument("the condition is null.");
    pass_context(context, release, [&](const std::shared_ptr<void>& owned) {
      Subgraph conditional{[=] { return ask(condition, owned.get()); }};
      conditional.if_true = plan_or_nothing(if_true);
      conditional.if_false = plan_or_nothing(if_false);
      add_to_graph(graph, std::move(conditional), node);
    });
  });
}

tutti_status tutti_graph_add_edge(tutti_graph* graph, tutti_node before, tutti_node after) {
  return guarded([&] { open_graph(graph).add_edge(before, after); });
}

tutti_status tutti_graph_begin_capture(tutti_graph* graph, tutti_stream* const* streams,
                                       size_t count) {
  return guarded([&] {
    if (count == 0 || streams == nullptr) fail_argument("a capture needs at least one stream.");
    std::vector<std::shared_ptr<Stream>> captured;
    for (const tutti_stream* stream : std::span(streams, count)) {
      tutti::open(stream);
      captured.push_back(stream->stream);
    }
    open_graph(graph).begin_capture(captured);
  });
}

tutti_status tutti_graph_end_capture(tutti_graph* graph) {
  return guarded([&] { open_graph(graph).end_capture(); });
}

tutti_status tutti_graph_validate(tutti_graph* graph) {
  return guarded([&] { open_graph(graph).schedule(); });
}

tutti_status tutti_graph_launch(tutti_graph* graph, const tutti_binding* bindings, size_t count,
                                tutti_stream* stream) {
  return guarded([&] {
    Subgraph launch{.if_true = open_graph(graph).schedule()};
    launch.bindings = checked_bindings(bindings, count);
    submit_work(stream, std::move(launch));
  });
}

void* tutti_graph_buffer(const void* address) { return current_binding_of(address); }

tutti_status tutti_graph_to_dot(tutti_graph* graph, const char** text) {
  return guarded([&] {
    required(text, "text") = nullptr;
    std::string dot = to_dot(open_graph(graph).definition());
    graph->dot = std::move(dot);
    *text = graph->dot.c_str();
  });
}
