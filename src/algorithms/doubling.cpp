// Recursive doubling, for small calls. Each host's first rank collects its neighbours' blocks. At
// each level of the tree it then swaps what its side has for what the other side has, until every
// host has everything, and each rank picks what it wants.
// Cost: ceil(log2 H) network steps for H hosts.

#include "algorithms/cost_model.hpp"
#include "algorithms/host_tree.hpp"

namespace tutti {
namespace {

constexpr unsigned kCounter = 0;

// The slots of a rank's stage. Only a leader uses more than the first.
enum Slot { kOffered, kHeld, kHeard };
static_assert(kHeard < kDoublingSlots);

// The same part of every block, on its way.
class Round {
 public:
  Round(Builder& p, const Placement& placement, const HostTree& tree, const Collective& collective,
        const Range& part, bool whole)
      : p_(p),
        placement_(placement),
        tree_(tree),
        collective_(collective),
        part_(part),
        personal_(collective.in.extent == Extent::block_per_rank),
        whole_(whole),
        offer_bytes_(part.bytes * (personal_ ? p.size() : 1)),
        held_(holds_in_output() ? p.output() + part.at : slot(placement.leader(), kHeld)) {}

  void record(Value number) {
    if (!offers_input(p_.rank())) where_used(p_, collective_.in, [&] { stage_offer(); });
    if (p_.rank() != placement_.leader()) {
      p_.signal(kCounter);
      p_.wait(placement_.leader(), kCounter, number);
    } else {
      if (!placement_.alone()) p_.wait_all(kCounter, number);
      if (collective_.reduces()) {
        combine();
      } else if (collective_.in.root_only) {
        spread();
      } else {
        collect();
      }
      if (!placement_.alone()) p_.signal(kCounter);
    }
    if (!holds_in_output()) where_used(p_, collective_.out, [&] { pick(); });
  }

 private:
  Place slot(Value rank, Slot index) const {
    return Builder::stage(rank) + p_.slot_bytes() * index;
  }

  // Offers are collected host by host, which may or may not be rank by rank.
  bool collects_whole_output() const {
    return whole_ && !personal_ && std::ranges::is_sorted(p_.hosts());
  }
  bool holds_in_output() const {
    const Pattern pattern = collective_.pattern;
    return placement_.alone() && (pattern == Pattern::all_reduce || pattern == Pattern::broadcast ||
                                  (pattern == Pattern::all_gather && collects_whole_output()));
  }

  // An offer is a rank's parts in one piece, where its leader can read them.
  bool offers_input(int rank) const {
    return rank == placement_.leader() && (whole_ || !personal_);
  }
  Place offer_of(int rank) const {
    return offers_input(rank) ? p_.input() + part_.at : slot(rank, kOffered);
  }
  void stage_offer() {
    const Place to = slot(p_.rank(), kOffered);
    const Place from = p_.input() + part_.at;
    if (whole_ || !personal_) return p_.copy(to, from, offer_bytes_);
    p_.repeat(p_.size(), [&](Value rank) {
      p_.copy(to + part_.bytes * rank, from + p_.bytes() * rank, part_.bytes);
    });
  }

  void combine() {
    const bool alone = placement_.alone();
    if (!alone)
      tree_.combine_ranks(
          held_, [&](int rank) { return offer_of(rank); }, offer_bytes_);
    Place ours = alone ? offer_of(p_.rank()) : held_;
    const Place theirs = slot(p_.rank(), kHeard);
    // A node's result may be longer than this host's, so it cannot overwrite that.
    const Place node = slot(p_.rank(), alone ? kHeld : kOffered);
    const std::vector<Level> levels = placement_.levels();
    for (const Level& level : levels) {
      std::vector<Partial> halves = {{ours, tree_.precision(level.ours)},
                                     {theirs, tree_.precision(level.theirs)}};
      const Value told_bytes = offer_bytes_ * p_.growth(halves[0].precision);
      const Value heard_bytes = offer_bytes_ * p_.growth(halves[1].precision);
      placement_.exchange(level, ours, told_bytes, theirs, heard_bytes);
      if (!level.is_left()) std::swap(halves[0], halves[1]);
      const bool is_last = &level == &levels.back();
      p_.combine(is_last ? Partial{held_} : Partial{node, Precision::node}, halves, offer_bytes_);
      ours = node;
    }
  }

  // A side without the root has nothing to tell, but that it has made the same call.
  void spread() {
    const Value root_host = placement_.root_host();
    p_.when(root_host == placement_.host(), [&] {
      p_.when(
          p_.root() == p_.rank(), [&] { p_.copy(held_, offer_of(p_.rank()), offer_bytes_); },
          [&] { p_.copy(held_, slot(p_.root(), kOffered), offer_bytes_); });
    });
    const auto bytes_of = [&](HostRange side) {
      return offer_bytes_ * (1 - min((root_host - side.first) / side.size(), 1));
    };
    for (const Level& level : placement_.levels()) {
      const Value told = bytes_of(level.ours);
      placement_.exchange(level, held_, told, held_, bytes_of(level.theirs));
    }
  }

  void collect() {
    const Hosts& hosts = placement_.hosts();
    std::vector<uint64_t> before = {0};  // how many ranks the earlier hosts have
    for (int host = 0; host < hosts.count(); ++host) {
      before.push_back(before.back() + hosts.ranks(host).size());
    }
    uint64_t position = before[placement_.host()];
    for (const int rank : placement_.neighbours()) {
      const Place to = held_ + offer_bytes_ * position++;
      p_.copy(to, offer_of(rank), offer_bytes_);
    }
    const auto range_of = [&](HostRange side) {
      return Range{offer_bytes_ * before[side.first],
                   offer_bytes_ * (before[side.end] - before[side.first])};
    };
    for (const Level& level : placement_.levels()) {
      const Range ours = range_of(level.ours);
      const Range theirs = range_of(level.theirs);
      const Place told = held_ + ours.at;
      placement_.exchange(level, told, ours.bytes, held_ + theirs.at, theirs.bytes);
    }
  }

  void pick() {
    const Place to = p_.output() + part_.at;
    const Place from = held_ + part_.bytes * (personal_ ? p_.rank() : 0);
    if (collective_.out.extent == Extent::one_block) return p_.copy(to, from, part_.bytes);
    if (collects_whole_output()) return p_.copy(to, from, part_.bytes * p_.size());
    std::vector<Numbered> offers;
    for (int host = 0; host < placement_.hosts().count(); ++host) {
      for (const int rank : placement_.hosts().ranks(host)) {
        offers.push_back({static_cast<int>(offers.size()), rank});
      }
    }
    for_each(p_, offers, [&](Value position, Value rank) {
      p_.copy(to + p_.bytes() * rank, from + offer_bytes_ * position, part_.bytes);
    });
  }

  Builder& p_;
  const Placement& placement_;
  const HostTree& tree_;
  const Collective& collective_;
  Range part_;
  bool personal_;  // the input has a block for each rank
  bool whole_;     // the part is the whole block, so a buffer's parts adjoin
  Value offer_bytes_;
  Place held_;  // by the leader: all that it knows so far
};

}  // namespace

size_t doubling_cells(const Collective& collective, size_t ranks) {
  const auto blocks = [&](const BufferUse& use) {
    return use.extent == Extent::block_per_rank ? ranks : 1;
  };
  return blocks(collective.in) * blocks(collective.out);
}

void record_doubling(Builder& p, const Collective& collective) {
  const Placement placement(p);
  if (collective.pattern == Pattern::barrier) return placement.barrier(kCounter);

  const HostTree tree(p, placement, collective);
  const bool has_nodes = collective.reduces() && placement.hosts().count() > 2;
  const Value growth = has_nodes ? p.growth(Precision::node) : tree.host_growth();
  const Value chunk = cell_bytes(p.slot_bytes(), doubling_cells(collective, p.size())) / growth;
  p.when(
      p.bytes() <= chunk,
      [&] {
        Round(p, placement, tree, collective, {0, p.bytes()}, true).record(1);
      },
      [&] {
        p.require(chunk != 0, "the slot is too small for so many ranks");
        p.for_chunks(p.bytes(), chunk, [&](Value at, Value bytes) {
          Round(p, placement, tree, collective, {at, bytes}, false).record(at / chunk + 1);
        });
      });
}

// The slowest way up the tree has the larger side of each node, which tells two hosts if it is odd.
double doubling_time(const ModelledCall& call) {
  const auto& [collective, hosts, bytes, slot_bytes] = call;
  const size_t ranks = hosts.by_rank().size();
  const uint64_t offer = bytes * (collective.in.extent == Extent::block_per_rank ? ranks : 1);
  const bool collects = !collective.reduces() && !collective.in.root_only;
  double time = 0;
  for (HostRange node{0, hosts.count()}; node.size() > 1; node = node.left()) {
    const uint64_t told = collects ? offer * largest_host(hosts) * node.left().size() : offer;
    time += kStepTime + link_time(told * (1 + node.size() % 2));
  }
  const uint64_t neighbours = largest_host(hosts) - 1;
  if (neighbours == 0) return time;
  const uint64_t picked = bytes * (collective.out.extent == Extent::block_per_rank ? ranks : 1);
  return time + read_time(offer * (collective.in.root_only ? 1 : neighbours) + picked);
}

}  // namespace tutti
