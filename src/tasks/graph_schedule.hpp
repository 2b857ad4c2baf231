#pragma once

#include <string>

#include "tasks/thread_pool.hpp"
#include "tasks/work.hpp"

namespace tutti {

using Edge = std::pair<tutti_node, tutti_node>;

/// A graph as its user has built it.
struct GraphDefinition {
  std::string name;
  std::vector<Work> nodes;
  std::vector<Edge> edges;
};

/// A graph that has been found sound, in the form in which it runs. It never changes.
struct GraphSchedule {
  static constexpr size_t kMostNodes = size_t{1} << 20;  ///< those of all subgraphs included
  static constexpr size_t kMostDepth = 64;

  struct Step {
    std::vector<tutti_node> successors;
    uint32_t predecessors = 0;
    size_t first_record = 0;  ///< where its records start in `records`
    std::vector<Use> uses;
  };

  /// Throws on a cycle, a wait with no record, or a graph beyond the limits.
  explicit GraphSchedule(GraphDefinition given);

  GraphDefinition definition;
  std::vector<Step> steps;        ///< by node
  std::vector<tutti_node> order;  ///< one in which they can run
  bool is_chain = true;           ///< that order is the only one
  std::vector<Use> uses;
  std::vector<std::shared_ptr<Event>> records;  ///< those of all subgraphs included
  size_t total_nodes = 0;
  size_t depth = 1;
  mutable ThreadPool thread_pool;
};

/// An edge to each wait from its record. Waits that have none are added to `unmatched`.
std::vector<Edge> event_edges(const GraphDefinition& definition,
                              std::vector<tutti_node>& unmatched);

/// "all_reduce", "record \"ready\"", and so on.
std::string describe(const Work& work);

}  // namespace tutti
