#include "transport/net/gossip.hpp"

#include "base/packing.hpp"

namespace tutti {

void Gossip::beat() {
  const Time time = now();
  const RankStatus status = status_of(window_.recorder_state, time);
  GossipEntry last = window_.gossip[rank_].load();
  last.status.time = status.time;
  const bool is_idle = pack(last.status) == pack(status);
  if (!is_due(++beats_, rank_, size_, is_idle) && last.edition != 0) return;
  window_.gossip[rank_].store({status, beats_});
  relay_.publish({Topic::status, rank_, beats_, time, pack(status)});
}

bool Gossip::hear(const NewsRelay::Item& item) {
  std::string_view text = item.text;
  std::optional<RankStatus> status = unpack<RankStatus>(text);
  if (!status) return false;
  const uint64_t to_this_clock = nanoseconds_of(item.time) - status->time;
  status->time += to_this_clock;
  for (PendingCall& wait : status->waits.first) {
    wait.since += to_this_clock;
    wait.moved += to_this_clock;
  }
  Published<GossipEntry>& entry = window_.gossip[item.rank];
  entry.store({*status, static_cast<uint32_t>(item.edition), entry.load().liveness});
  return true;
}

void Gossip::note(int rank, Liveness way) {
  GossipEntry entry = window_.gossip[rank].load();
  entry.liveness = way;
  window_.gossip[rank].store(entry);
}

}  // namespace tutti
