#include "topology/topology.hpp"

#include <hwloc.h>
#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>

#include "base/cores.hpp"
#include "base/fork.hpp"

namespace tutti {
namespace {

// By the system's numbers for the CPUs. It is empty if the machine cannot be read, which costs only
// speed.
std::vector<Locality> read_localities() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return {};
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
      machine, hwloc_topology_destroy);
  // That component would move this thread to every CPU in turn.
  hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  // Ranks in different cgroups must number the levels alike.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(machine) != 0) return {};

  std::vector<Locality> localities;
  for (hwloc_obj_t cpu = nullptr;
       (cpu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, cpu)) != nullptr;) {
    if (localities.size() <= cpu->os_index) localities.resize(cpu->os_index + 1);
    Locality& locality = localities[cpu->os_index];
    locality.numa_node = hwloc_bitmap_first(cpu->nodeset);
    for (hwloc_obj_t level = cpu->parent; level != nullptr; level = level->parent) {
      if (hwloc_obj_type_is_dcache(level->type) != 0) {
        locality.cache = hwloc_bitmap_first(level->cpuset);
      }
    }
  }
  return localities;
}

// Reading a large machine takes tens of milliseconds, so it is done once.
struct KnownMachine {
  std::mutex mutex;
  std::optional<std::vector<Locality>> localities;
};

}  // namespace

Locality Locality::of_this_thread() {
  const cpu_set_t allowed = allowed_cores();
  if (CPU_COUNT(&allowed) >= sysconf(_SC_NPROCESSORS_ONLN)) return {};
  auto& machine = per_process<KnownMachine>();
  const std::lock_guard lock(machine.mutex);
  if (!machine.localities) machine.localities = read_localities();

  std::optional<Locality> shared;
  for (size_t cpu = 0; cpu < std::min<size_t>(machine.localities->size(), CPU_SETSIZE); ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const Locality& here = (*machine.localities)[cpu];
    if (!shared) shared = here;
    if (shared->numa_node != here.numa_node) shared->numa_node = -1;
    if (shared->cache != here.cache) shared->cache = -1;
  }
  return shared.value_or(Locality());
}

std::vector<int> Topology::sharing_cache(int rank) const {
  std::vector<int> ranks = hosts_.ranks(hosts_.of(rank));
  std::erase_if(ranks, [&](int other) { return locality(other) != locality(rank); });
  return ranks;
}

std::vector<int> Topology::sharing_numa_node(int rank) const {
  std::vector<int> ranks = hosts_.ranks(hosts_.of(rank));
  std::erase_if(ranks,
                [&](int other) { return locality(other).numa_node != locality(rank).numa_node; });
  return ranks;
}

bool Topology::has_distant_neighbours() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (locality(rank) == Locality()) continue;
    const size_t on_host = hosts_.ranks(hosts_.of(rank)).size();
    for (const size_t group : {sharing_cache(rank).size(), sharing_numa_node(rank).size()}) {
      if (group > 1 && group < on_host) return true;
    }
  }
  return false;
}

}  // namespace tutti
