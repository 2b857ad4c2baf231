#pragma once

#include "tasks/graph_schedule.hpp"

namespace tutti {

/// The graph in Graphviz's language. It need not be sound: a picture helps most when it is not.
std::string to_dot(const GraphDefinition& definition);

}  // namespace tutti
