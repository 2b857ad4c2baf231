#pragma once

#include "tasks/graph_schedule.hpp"
#include "tasks/task.hpp"

namespace tutti {

/// One run of a graph. It takes a single turn on each communicator, for all its collectives there:
/// how many those are is known only when its conditions have been asked.
std::unique_ptr<Task> make_graph_launch(std::shared_ptr<const GraphSchedule> schedule,
                                        std::vector<tutti_binding> bindings);

/// Where the launch whose host function this thread is running has the buffer at `address`.
void* current_binding_of(const void* address, size_t bytes = 0);

}  // namespace tutti
