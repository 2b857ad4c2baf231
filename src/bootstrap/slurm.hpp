// The compressed lists in Slurm's variables.
#pragma once

#include <string>
#include <string_view>

namespace tutti {

/// "rack[2-3]n[08,11],spare" gives "rack2n08". Empty if the list is malformed.
std::string first_slurm_node(std::string_view nodes);

/// The count of node `node` in a list such as "2(x3),1". 0 if the list has none.
int slurm_tasks_on(std::string_view counts, int node);

}  // namespace tutti
