// Keeps every rank's status in every host's shared memory, where `tutti inspect` can read it
// without asking anybody.
//
// Twice a second each rank tells its neighbours all that it has heard since it last did. In a large
// job a rank renews its own status less often, so a link carries about 128 a second at most.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "context/connection_manager.hpp"
#include "transport/shm/host.hpp"

namespace tutti {

/// It is used under the network's lock.
class Gossip {
 public:
  /// How old the news of a running rank gets, if it takes the longest way through the tree.
  static constexpr Clock::duration oldest_news(unsigned size) {
    return ConnectionManager::kBeat * (beats_per_edition(size) + 2 * std::bit_width(size - 1));
  }

  Gossip(Host& host, int size);

  /// Renews this rank's own status, if that is due.
  void beat();
  /// All that has changed since `told`, which starts as 0 and which this advances.
  std::string news_since(uint64_t& told) const;
  /// False if the bytes are not what news_since() makes.
  bool hear(std::string_view news);
  void note(int rank, Liveness way);

 private:
  static constexpr unsigned beats_per_edition(unsigned size) { return std::max(1U, size / 64); }

  void keep(int rank, const GossipEntry& entry);

  int rank_;
  Window& window_;
  uint32_t beats_ = 0;
  uint64_t changes_ = 0;
  std::vector<uint64_t> changed_;  // by rank: what changes_ was after its last
};

}  // namespace tutti
