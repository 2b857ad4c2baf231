// Keeps every rank's status in every host's shared memory, where `tutti inspect` can read it
// without asking anybody.
//
// The larger the job, the less often a rank renews its status. So a link carries at most 128 a
// second while the ranks are busy, and 8 while they are idle, however many there are.
#pragma once

#include <bit>

#include "context/connection_manager.hpp"
#include "transport/net/news_relay.hpp"
#include "transport/shm/host.hpp"

namespace tutti {

/// It is used under the network's lock.
class Gossip {
 public:
  /// How old the news of a running rank gets, if it takes the longest way through the tree.
  static constexpr Clock::duration oldest_news(unsigned size) {
    return ConnectionManager::kBeat * (beats_if_idle(size) + 2 * std::bit_width(size - 1));
  }

  /// Whether a rank renews its status at that beat. Ranks take turns, so that the traffic is even.
  static constexpr bool is_due(unsigned beat, unsigned rank, unsigned size, bool is_idle) {
    return (beat + rank) % (is_idle ? beats_if_idle(size) : beats_if_busy(size)) == 0;
  }

  Gossip(Host& host, NewsRelay& relay, unsigned size)
      : rank_(host.rank()), size_(size), window_(host.window(rank_)), relay_(relay) {}

  /// Renews this rank's own status, if that is due.
  void beat();
  /// False if the item holds no status.
  bool hear(const NewsRelay::Item& item);
  void note(int rank, Liveness way);

 private:
  static constexpr unsigned beats_if_busy(unsigned size) { return (size + 63) / 64; }
  static constexpr unsigned beats_if_idle(unsigned size) { return (size + 3) / 4; }

  int rank_;
  unsigned size_;
  Window& window_;
  NewsRelay& relay_;
  uint32_t beats_ = 0;
};

}  // namespace tutti
