#include "algorithms/rails.hpp"

namespace tutti {

// A slot is sure to have room for a cell for each rail and host only while those are no more than
// the ranks of the largest communicator.
int count_rails(const Hosts& hosts) {
  return std::min(largest_host(hosts), kMaxRanks / hosts.count());
}

Rails::Rails(Builder& p, const Placement& placement, const Piece& piece, Value in_use, Value unit)
    : p_(p),
      placement_(placement),
      piece_(piece),
      count_(count_rails(placement.hosts())),
      in_use_(in_use),
      first_(piece.index * in_use % count_),
      slices_({0, piece.bytes}, in_use, unit) {}

std::vector<Slice> Rails::mine() const {
  const auto neighbours = static_cast<int>(placement_.neighbours().size());
  std::vector<Slice> slices;
  for (int rail = placement_.index(); rail < count_; rail += neighbours) {
    const Value index = position(rail);
    slices.push_back({slices_[index], rail, index < in_use_});
  }
  return slices;
}

void Rails::for_mine(const std::function<void(const Slice&)>& body) const {
  for (const Slice& slice : mine()) p_.when(slice.in_use, [&] { body(slice); });
}

std::vector<Numbered> Rails::carriers() const {
  std::vector<Numbered> ranks;
  for (int step = 0; step < count_; ++step) {
    const int rail = (placement_.index() + step) % count_;
    ranks.push_back({rail, placement_.counterpart(placement_.host(), rail)});
  }
  return ranks;
}

void Rails::offer(Value offset) const {
  std::vector<Numbered> others = carriers();
  std::erase_if(others, [&](const Numbered& carrier) { return carrier.rank == p_.rank(); });
  for_each(p_, others, [&](Value rail, Value) {
    const Range slice = slices_[position(rail)];
    const Place to = Builder::stage(p_.rank()) + (offset + slice.at);
    p_.copy(to, p_.input() + (piece_.at + slice.at), slice.bytes);
  });
}

void Rails::collect(Value offset) const {
  for_each(p_, carriers(), [&](Value rail, Value rank) {
    const Range slice = slices_[position(rail)];
    const Place to = p_.output() + (piece_.at + slice.at);
    p_.copy(to, Builder::stage(rank) + (offset + slice.at), slice.bytes);
  });
}

}  // namespace tutti
