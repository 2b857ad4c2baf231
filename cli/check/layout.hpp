// How `tutti check` and `tutti show` are told where the ranks are.
#pragma once

#include <string>

#include "base/hosts.hpp"

namespace tutti::cli {

inline int ranks_of(const Hosts& hosts) { return static_cast<int>(hosts.by_rank().size()); }
inline Hosts one_host(int ranks) { return Hosts(std::vector<int>(ranks)); }

/// "8x4" is 8 hosts of 4 ranks, "3+1" a host of 3 and one of 1, and "2x4+1" both. "0,1,0,1" gives
/// each rank's host. Throws unless a communicator could have such hosts.
Hosts parse_layout(const std::string& text);
/// What is wrong with a layout, if anything.
std::string layout_mistake(const std::string& text);

/// The stage that a communicator on these hosts has by default.
size_t usual_half_bytes(const Hosts& hosts);

}  // namespace tutti::cli
