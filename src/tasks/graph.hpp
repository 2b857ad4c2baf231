#pragma once

#include "tasks/graph_schedule.hpp"
#include "tasks/stream.hpp"

namespace tutti {

/// A graph that can still be changed.
class Graph {
 public:
  explicit Graph(std::string name) : definition_{std::move(name)} {}
  ~Graph() { release_streams(); }

  bool inherited() const { return fork_guard_.inherited(); }

  tutti_node add(Work work);
  void add_edge(tutti_node before, tutti_node after);

  /// Each stream's work becomes a chain of nodes. A further call adds streams.
  void begin_capture(const std::vector<std::shared_ptr<Stream>>& streams);
  void end_capture();

  /// The graph as it is now. Throws if it is not sound.
  std::shared_ptr<const GraphSchedule> schedule();
  GraphDefinition definition() const;

 private:
  void release_streams(size_t first = 0);

  ForkGuard fork_guard_;
  mutable std::mutex mutex_;  // captured streams may belong to several threads
  GraphDefinition definition_;
  std::shared_ptr<const GraphSchedule> schedule_;  // null after a change
  std::vector<std::weak_ptr<Stream>> captured_;
};

}  // namespace tutti
