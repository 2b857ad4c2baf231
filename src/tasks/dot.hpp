#pragma once

#include "tasks/plan.hpp"

namespace tutti {

/// The graph in Graphviz's language. It need not be sound: a picture helps most when it is not.
std::string to_dot(const Sketch& sketch);

}  // namespace tutti
