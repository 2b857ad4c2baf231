#include "tasks/graph.hpp"

namespace tutti {

tutti_node Graph::add(Work work) {
  const std::lock_guard lock(mutex_);
  if (definition_.nodes.size() == GraphSchedule::kMostNodes) {
    fail(TUTTI_ERROR_UNSUPPORTED, "graph \"{}\" has {} nodes, and can take no more. Split it.",
         definition_.name, GraphSchedule::kMostNodes);
  }
  definition_.nodes.push_back(std::move(work));
  schedule_.reset();
  return static_cast<tutti_node>(definition_.nodes.size() - 1);
}

void Graph::add_edge(tutti_node before, tutti_node after) {
  const std::lock_guard lock(mutex_);
  if (std::max(before, after) >= definition_.nodes.size()) {
    fail_argument("graph \"{}\" has no node {}.", definition_.name, std::max(before, after));
  }
  definition_.edges.emplace_back(before, after);
  schedule_.reset();
}

void Graph::begin_capture(const std::vector<std::shared_ptr<Stream>>& streams) {
  const size_t before = captured_.size();
  try {
    for (const auto& stream : streams) {
      stream->begin_capture([this, last = std::optional<tutti_node>()](Work work) mutable {
        const tutti_node node = add(std::move(work));
        if (last) add_edge(*last, node);
        last = node;
      });
      captured_.push_back(stream);
    }
  } catch (...) {
    release_streams(before);
    throw;
  }
}

void Graph::end_capture() {
  if (captured_.empty()) fail_argument("graph \"{}\" is not capturing.", definition_.name);
  release_streams();
}

void Graph::release_streams(size_t first) {
  for (; captured_.size() > first; captured_.pop_back()) {
    if (const auto stream = captured_.back().lock()) stream->end_capture();
  }
}

std::shared_ptr<const GraphSchedule> Graph::schedule() {
  const std::lock_guard lock(mutex_);
  if (!schedule_) schedule_ = std::make_shared<GraphSchedule>(definition_);
  return schedule_;
}

GraphDefinition Graph::definition() const {
  const std::lock_guard lock(mutex_);
  return definition_;
}

}  // namespace tutti
