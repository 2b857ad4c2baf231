#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tutti::cli {

/// Hardware threads, by the operating system's numbers, ascending.
using Cpus = std::vector<int>;

struct NumaNode {
  int id;
  size_t memory_bytes;
  std::vector<Cpus> cores;  ///< never empty
};

struct Cache {
  int level;
  size_t bytes;
  int count;
};

struct Topology {
  std::string cpu_model;
  std::vector<NumaNode> nodes;  ///< never empty; no core is in two
  std::vector<Cache> caches;
};

/// The part of the machine that this process's affinity and cpuset allow.
Topology read_topology();

Cpus cpus_of(const std::vector<Cpus>& cores);

}  // namespace tutti::cli
