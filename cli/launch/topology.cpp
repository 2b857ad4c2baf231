#include "launch/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"

namespace tutti::cli {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

/// Takes the CPUs of `node` out of `unclaimed`, grouped by core.
std::vector<Cpus> claim_cores(hwloc_topology_t machine, hwloc_obj_t node,
                              hwloc_bitmap_t unclaimed) {
  std::vector<Cpus> cores;
  hwloc_obj_t previous_core = nullptr;
  for (hwloc_obj_t cpu = nullptr; (cpu = hwloc_get_next_obj_inside_cpuset_by_type(
                                       machine, node->cpuset, HWLOC_OBJ_PU, cpu));) {
    if (!hwloc_bitmap_isset(unclaimed, cpu->os_index)) continue;
    hwloc_bitmap_clr(unclaimed, cpu->os_index);
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, cpu);
    if (core == nullptr || core != previous_core) cores.emplace_back();
    cores.back().push_back(static_cast<int>(cpu->os_index));
    previous_core = core;
  }
  return cores;
}

}  // namespace

Topology read_topology() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) fail_errno("read the machine's topology");
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
      machine, hwloc_topology_destroy);
  // A cpuset may allow a node's cores but not its memory; those cores must still be found.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(machine) != 0) fail_errno("read the machine's topology");
  const Bitmap allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_get_cpubind(machine, allowed.get(), HWLOC_CPUBIND_THREAD) != 0)
    fail_errno("read this process's CPU affinity");

  Topology topology;
  hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
  const char* model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  topology.cpu_model = model ? model : "unknown";
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node));) {
    std::vector<Cpus> cores = claim_cores(machine, node, allowed.get());
    if (cores.empty()) continue;
    topology.nodes.push_back(
        {static_cast<int>(node->os_index), node->attr->numanode.local_memory, std::move(cores)});
  }
  if (topology.nodes.empty()) fail(TUTTI_ERROR_SYSTEM, "hwloc finds no core that we may use");
  for (const auto type : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE})
    if (hwloc_obj_t cache = hwloc_get_obj_by_type(machine, type, 0))
      topology.caches.push_back({static_cast<int>(cache->attr->cache.depth),
                                 cache->attr->cache.size, hwloc_get_nbobjs_by_type(machine, type)});
  return topology;
}

Cpus cpus_of(const std::vector<Cpus>& cores) {
  Cpus cpus;
  for (const Cpus& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

}  // namespace tutti::cli
