#pragma once

#include <cstdint>

#include "base/hosts.hpp"

namespace tutti {

/// Where on its host a rank runs. A level is -1 if the rank may run in several of its kind, or if
/// the machine does not tell.
struct Locality {
  int32_t numa_node = -1;
  int32_t cache = -1;  ///< of the last level

  /// By the calling thread's affinity.
  static Locality of_this_thread();
  auto operator<=>(const Locality&) const = default;
};

/// The levels that a communicator's ranks share: caches, NUMA nodes and hosts. It shapes how
/// signals and results spread, but never the order of a reduction.
class Topology {
 public:
  /// `localities` are by rank. Without them, a host's ranks all count as equally close.
  Topology(Hosts hosts, std::vector<Locality> localities = {})
      : hosts_(std::move(hosts)), localities_(std::move(localities)) {
    localities_.resize(hosts_.by_rank().size());
  }

  const Hosts& hosts() const { return hosts_; }
  int size() const { return static_cast<int>(localities_.size()); }
  const Locality& locality(int rank) const { return localities_[rank]; }

  // Each gives the rank's group at one level: ascending, and with the rank itself.
  std::vector<int> sharing_cache(int rank) const;
  std::vector<int> sharing_numa_node(int rank) const;

  /// Whether two ranks could share one reading of data that lies in a distant cache.
  bool has_distant_neighbours() const;

 private:
  Hosts hosts_;
  std::vector<Locality> localities_;
};

}  // namespace tutti
