#include "tasks/graph.hpp"

namespace tutti {

tutti_node Graph::add(Work work) {
  const std::lock_guard lock(mutex_);
  if (sketch_.nodes.size() == Plan::kMostNodes) {
    fail(TUTTI_ERROR_UNSUPPORTED, "graph \"{}\" has {} nodes, and can take no more. Split it.",
         sketch_.name, Plan::kMostNodes);
  }
  sketch_.nodes.push_back(std::move(work));
  plan_.reset();
  return static_cast<tutti_node>(sketch_.nodes.size() - 1);
}

void Graph::add_edge(tutti_node before, tutti_node after) {
  const std::lock_guard lock(mutex_);
  if (std::max(before, after) >= sketch_.nodes.size()) {
    fail_argument("graph \"{}\" has no node {}.", sketch_.name, std::max(before, after));
  }
  sketch_.edges.emplace_back(before, after);
  plan_.reset();
}

void Graph::begin_capture(const std::vector<std::shared_ptr<Stream>>& streams) {
  if (!captured_.empty()) fail_argument("graph \"{}\" is capturing already.", sketch_.name);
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
    release_streams();
    throw;
  }
}

void Graph::end_capture() {
  if (captured_.empty()) fail_argument("graph \"{}\" is not capturing.", sketch_.name);
  release_streams();
}

void Graph::release_streams() {
  for (const auto& captured : captured_) {
    if (const auto stream = captured.lock()) stream->end_capture();
  }
  captured_.clear();
}

std::shared_ptr<const Plan> Graph::plan() {
  const std::lock_guard lock(mutex_);
  if (!plan_) plan_ = std::make_shared<Plan>(sketch_);
  return plan_;
}

Sketch Graph::sketch() const {
  const std::lock_guard lock(mutex_);
  return sketch_;
}

}  // namespace tutti
