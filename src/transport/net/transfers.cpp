#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

constexpr size_t kStampBytes = sizeof(Transfers::Stamp);
// In one system call: a longer one would keep the other direction, and the other peers, waiting.
constexpr size_t kMostAtOnce = kMiB;

// Returns how many. The last batch is still open, so it stays.
size_t drop_finished(std::deque<size_t>& batches) {
  const size_t before = batches.size();
  while (batches.size() > 1 && batches.front() == 0) batches.pop_front();
  return before - batches.size();
}

// The next `depth` pieces of a queue's transfers, with their stamps.
class Rest {
 public:
  Rest(auto& queue, size_t depth) {
    for (auto next = queue.begin(); next != queue.end() && depth != 0; ++next) {
      if (next->moved < kStampBytes) {
        parts_[count_++] = {reinterpret_cast<std::byte*>(&next->stamp) + next->moved,
                            kStampBytes - next->moved};
      }
      size_t at = next->moved - std::min(next->moved, kStampBytes);
      do {
        const size_t end = std::min(next->bytes, round_down(at, kMostAtOnce) + kMostAtOnce);
        if (at < end) parts_[count_++] = {next->data + at, end - at};
        at = end;
      } while (--depth != 0 && at < next->bytes);
    }
  }

  std::span<const iovec> parts() const { return {parts_.data(), count_}; }

 private:
  std::array<iovec, 2 * Wire::kMostDepth> parts_{};
  size_t count_ = 0;
};

}  // namespace

size_t Transfers::Transfer::count(size_t more) {
  const size_t own = std::min(more, kStampBytes + bytes - moved);
  moved += own;
  return more - own;
}

Transfers::Peer& Transfers::enlist(int rank) {
  if (!peers_[rank]) peers_[rank] = std::make_unique<Peer>();
  Peer& peer = *peers_[rank];
  if (peer.sends.empty() && peer.receives.empty()) active_.push_back(rank);
  ++batches_.back();
  return peer;
}

bool Transfers::is_connected(int rank, Peer& peer) {
  if (!peer.wire) peer.wire = network_.take_transfer_wire(rank);
  return peer.wire != nullptr;
}

void Transfers::send(int peer, const std::byte* data, size_t bytes) {
  Peer& to = enlist(peer);
  stamp_.bytes = bytes;
  to.sends.push_back(
      {stamp_, const_cast<std::byte*>(data), bytes, first_batch_ + batches_.size() - 1});
  if (to.sends.size() == 1 && is_connected(peer, to)) push(to);
  if (to.sends.empty() && to.receives.empty()) active_.pop_back();
}

void Transfers::receive(int peer, std::byte* data, size_t bytes) {
  enlist(peer).receives.push_back({{}, data, bytes, first_batch_ + batches_.size() - 1});
}

void Transfers::end_batch() {
  batches_.push_back(0);
  first_batch_ += drop_finished(batches_);
}

void Transfers::retire(std::deque<Transfer>& queue) {
  --batches_[queue.front().batch - first_batch_];
  queue.pop_front();
  first_batch_ += drop_finished(batches_);
}

bool Transfers::push(Peer& peer) {
  bool moved = false;
  for (size_t bytes = 0; !peer.sends.empty(); retire(peer.sends)) {
    Transfer& next = peer.sends.front();
    if (bytes == 0) bytes = peer.wire->send(Rest(peer.sends, peer.wire->depth()).parts());
    moved |= bytes != 0;
    bytes = next.count(bytes);
    if (next.moved < kStampBytes + next.bytes) break;
  }
  return moved;
}

// Stamp and data come in one read. If the stamp is wrong so is the data, but the call then fails.
bool Transfers::pull(int rank, Peer& peer) {
  bool moved = false;
  for (size_t bytes = 0; !peer.receives.empty(); retire(peer.receives)) {
    Transfer& next = peer.receives.front();
    if (bytes == 0) bytes = peer.wire->receive(Rest(peer.receives, peer.wire->depth()).parts());
    moved |= bytes != 0;
    bytes = next.count(bytes);
    stamp_.bytes = next.bytes;
    if (next.moved >= kStampBytes && next.stamp != stamp_)
      stamp_mismatch_ = {rank, next.stamp, stamp_};
    if (stamp_mismatch_ || next.moved < kStampBytes + next.bytes) break;
  }
  return moved;
}

bool Transfers::advance() {
  bool moved = false;
  size_t kept = 0;
  for (const int rank : active_) {
    Peer& peer = *peers_[rank];
    if (!stamp_mismatch_ && is_connected(rank, peer)) {
      moved |= push(peer);
      moved |= pull(rank, peer);
      if (is_cut_off(rank) && !std::exchange(peer.lost, true)) network_.note_unreachable(rank);
    }
    if (!peer.sends.empty() || !peer.receives.empty()) active_[kept++] = rank;
  }
  active_.resize(kept);
  return moved;
}

bool Transfers::watch(std::vector<pollfd>& fds) {
  bool sleeps = true;
  for (const int rank : active_) {
    Peer& peer = *peers_[rank];
    if (stamp_mismatch_ || !peer.wire || is_cut_off(rank)) continue;
    sleeps &= peer.wire->watch(static_cast<short>((peer.receives.empty() ? 0 : POLLIN) |
                                                  (peer.sends.empty() ? 0 : POLLOUT)),
                               fds);
  }
  return sleeps;
}

std::vector<int> Transfers::awaited() const {
  std::vector<int> ranks = active_;
  std::ranges::stable_sort(ranks, {}, [&](int rank) {
    const Peer& peer = *peers_[rank];
    return std::min(peer.sends.empty() ? UINT64_MAX : peer.sends.front().batch,
                    peer.receives.empty() ? UINT64_MAX : peer.receives.front().batch);
  });
  return ranks;
}

bool Transfers::is_cut_off(int peer) const {
  const Peer* other = peers_[peer].get();
  if (other == nullptr) return false;
  return (!other->sends.empty() && (!other->wire || other->wire->broken())) ||
         (!other->receives.empty() && (!other->wire || other->wire->ended()));
}

void Transfers::abandon() {
  for (const int rank : active_) peers_[rank].reset();
  active_.clear();
}

}  // namespace tutti
