#include "check/network.hpp"

namespace tutti::check {

Network::Id Network::start(Side side, const End& end, int peer) {
  queues_.resize(ranks_ * ranks_);
  Queue& queue = queues_[side == sender ? end.rank * ranks_ + peer : peer * ranks_ + end.rank];
  Id id = queue.first;
  if (id != kNone && transfers_[id].ends[side].state == End::absent) {
    queue.first = transfers_[id].next;
  } else {
    if (free_.empty()) {
      free_.push_back(static_cast<Id>(transfers_.size()));
      transfers_.emplace_back();
    }
    id = free_.back();
    free_.pop_back();
    (queue.first == kNone ? queue.first : transfers_[queue.last].next) = id;
    queue.last = id;
    transfers_[id].ends[opposite(side)].rank = static_cast<uint16_t>(peer);
  }
  transfers_[id].ends[side] = end;
  return id;
}

void Network::finish(Side side, Id id) {
  Transfer& transfer = transfers_[id];
  transfer.ends[side].state = End::finished;
  if (transfer.ends[opposite(side)].state != End::finished) return;
  transfer = {};
  free_.push_back(id);
}

}  // namespace tutti::check
