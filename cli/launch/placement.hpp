#pragma once

#include <vector>

#include "launch/topology.hpp"

namespace tutti::cli {

struct Share {
  Cpus cpus;
  int threads;  ///< how many busy threads suit it
};

/// Gives each rank the same number of whole cores, within one NUMA node unless there are two or
/// more nodes for each rank. Neighbouring ranks share a node. With more ranks than cores, hardware
/// threads are dealt out instead; with more still, the ranks of a node share all of it.
std::vector<Share> share_cores(const std::vector<NumaNode>& nodes, int ranks);

}  // namespace tutti::cli
