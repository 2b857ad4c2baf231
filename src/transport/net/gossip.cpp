#include "transport/net/gossip.hpp"

#include "base/packing.hpp"
#include "transport/net/link.hpp"

namespace tutti {
namespace {

struct GossipItem {
  uint32_t rank;
  uint32_t edition;
  RankStatus status;
};
static_assert(sizeof(uint64_t) + kMaxRanks * sizeof(GossipItem) <= Link::kMostPayload);

void shift_times(RankStatus& status, uint64_t by) {
  status.time += by;
  for (PendingCall& wait : status.waits.first) {
    wait.since += by;
    wait.moved += by;
  }
}

}  // namespace

Gossip::Gossip(Host& host, int size)
    : rank_(host.rank()), window_(host.window(rank_)), changed_(size) {}

void Gossip::keep(int rank, const GossipEntry& entry) {
  window_.gossip[rank].store(entry);
  changed_[rank] = ++changes_;
}

void Gossip::beat() {
  if (beats_++ % beats_per_edition(changed_.size()) == 0) {
    keep(rank_, {status_of(window_.recorder_state, now()), beats_});
  }
}

std::string Gossip::news_since(uint64_t& told) const {
  std::string news = pack(nanoseconds_of(now()));
  for (uint32_t rank = 0; rank < changed_.size(); ++rank) {
    if (changed_[rank] <= told) continue;
    const GossipEntry entry = window_.gossip[rank].load();
    news += pack(GossipItem{rank, entry.edition, entry.status});
  }
  told = changes_;
  return news;
}

bool Gossip::hear(std::string_view news) {
  const auto their_time = unpack<uint64_t>(news);
  if (!their_time) return false;
  // Hosts' clocks differ, but ages hold anywhere, to within the time on the wire.
  const uint64_t shift = nanoseconds_of(now()) - *their_time;
  while (auto item = unpack<GossipItem>(news)) {
    if (item->rank >= changed_.size()) return false;
    const auto rank = static_cast<int>(item->rank);
    const GossipEntry known = window_.gossip[rank].load();
    if (rank == rank_ || item->edition <= known.edition) continue;
    shift_times(item->status, shift);
    keep(rank, {item->status, item->edition, known.liveness});
  }
  return news.empty();
}

void Gossip::note(int rank, Liveness way) {
  GossipEntry entry = window_.gossip[rank].load();
  entry.liveness = way;
  window_.gossip[rank].store(entry);
}

}  // namespace tutti
