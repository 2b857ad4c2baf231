#pragma once

#include <optional>

#include "launches.hpp"

namespace tutti::test {

/// What a kernel or a server sees.
struct Seen {
  const void* args;
  const tutti_worker* worker;

  template <class T = int32_t>
  T* slot(size_t index) const {
    return static_cast<T* const*>(args)[index];
  }
  tutti_queue* queue(size_t index = 0) const { return slot<tutti_queue>(index); }

  /// Puts and commits a sum in place.
  void sum(uint64_t number, int32_t* data, size_t count, size_t queue_slot = 0) const {
    const tutti_call call{sizeof call, TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_SUM, 0, data, data,
                          count};
    check(tutti_queue_put(queue(queue_slot), number, &call));
    check(tutti_queue_commit(queue(queue_slot), number));
  }
};

class Operator : public detail::Handle<tutti_operator, tutti_operator_destroy> {
 public:
  explicit Operator(const Comm* comm = nullptr)
      : Handle(detail::result_of<tutti_operator*>(tutti_operator_create, "op")) {
    check(tutti_operator_set_timeout(get(), kTimeout.count()));
    if (comm != nullptr) check(tutti_operator_set_group(get(), kGroup, comm->get()));
  }

  /// Each lambda's type has one function, and so one closure in a process.
  template <class Body>
  void define(const char* symbol, Body body, const char* library = nullptr) const {
    static std::optional<Body> kept;
    kept.emplace(std::move(body));
    const auto function = [](const void* args, const tutti_worker* worker) {
      auto call = [&] { (*kept)(Seen{args, worker}); };
      return detail::run<decltype(call)>(&call);
    };
    check(tutti_operator_set_function(get(), library, symbol, function));
  }

  void add_output(Ints& data) const {
    const auto length = static_cast<int64_t>(data.size());
    const tutti_operand operand{data.data(), &length, 1, TUTTI_INT32};
    check(tutti_operator_add_output(get(), &operand, 1));
  }

  tutti_status load(const Graph& graph, const Launches& launches) const {
    return tutti_graph_add_launches(graph.get(), list_of(launches).get(), get(), nullptr);
  }
  tutti_status load(const Launches& launches) const { return load(Graph(), launches); }

  tutti_status run(const Launches& launches) const {
    const Graph graph;
    check(load(graph, launches));
    return tutti_graph_launch(graph.get(), nullptr, 0, nullptr);
  }
};

}  // namespace tutti::test
