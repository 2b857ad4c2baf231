// Tree: signals and results follow the machine's levels, from the ranks of a cache to its first
// rank, from those to the first of their NUMA node, and from those to rank 0.
// Cost: a rank waits for at most 8 others, where the flat algorithms wait for all P-1. A call takes
// about 2 log P hops. A broadcast's block enters each NUMA node and each cache once.
//
// Its programs relay their agreement: a rank compares headers only with those that it waits for.

#include "algorithms/blocks.hpp"
#include "algorithms/catalog.hpp"

namespace tutti {
namespace {

constexpr unsigned kUp = 0;
constexpr unsigned kDown = 1;
constexpr unsigned kFilled = 2;

// A rank may lead all three levels. It then has 3 + 2 + 2 children.
constexpr size_t kFanOutInCache = 3;
constexpr size_t kFanOutAbove = 2;

// The recorded rank's place in the tree. It does not depend on the call's root.
class RankTree {
 public:
  RankTree(Builder& p, const Topology& topology) : p_(p) {
    const int me = p.rank();
    const auto first_ranks = [&](std::vector<int> ranks, auto group_of) {
      std::erase_if(ranks, [&](int rank) { return (topology.*group_of)(rank)[0] != rank; });
      return ranks;
    };
    link(topology.sharing_cache(me), kFanOutInCache);
    link(first_ranks(topology.sharing_numa_node(me), &Topology::sharing_cache), kFanOutAbove);
    link(first_ranks(topology.hosts().ranks(0), &Topology::sharing_numa_node), kFanOutAbove);
  }

  bool is_top() const { return !parent_; }
  bool is_leaf() const { return children_.empty(); }
  int parent() const { return parent_.value(); }

  /// The `round`th barrier, from 1. `on_the_way_down` runs once this rank knows that all have
  /// arrived, and before its children do.
  void barrier(
      Value round, const Builder::Body& on_the_way_down = [] {}) const {
    for (const int child : children_) p_.wait(child, kUp, round);
    if (!is_top()) {
      p_.signal(kUp);
      p_.wait(parent(), kDown, round);
    }
    on_the_way_down();
    if (!is_leaf()) p_.signal(kDown);
  }

 private:
  // Arranges one level's ranks as a heap, if this rank is among them.
  void link(const std::vector<int>& ranks, size_t fan_out) {
    const auto found = std::ranges::find(ranks, p_.rank());
    if (found == ranks.end()) return;
    const size_t index = found - ranks.begin();
    if (index != 0) parent_ = ranks[(index - 1) / fan_out];
    for (size_t child = index * fan_out + 1;
         child <= index * fan_out + fan_out && child < ranks.size(); ++child) {
      children_.push_back(ranks[child]);
    }
  }

  Builder& p_;
  std::optional<int> parent_;
  std::vector<int> children_;
};

// The top reduces all inputs at once, in rank order, so the tree's shape changes no bit.
void reduce_at_the_top(Builder& p, const Collective& collective, const RankTree& tree) {
  const int me = p.rank();
  const auto input_of = [&](int rank) { return Builder::stage(rank); };
  const auto result_of = [&](int rank) { return Builder::stage(rank) + p.slot_bytes(); };
  // An empty call still needs its barrier, for agreement.
  p.repeat((max(p.bytes(), 1) - 1) / p.slot_bytes() + 1, [&](Value index) {
    const Value at = index * p.slot_bytes();
    const Value bytes = min(p.slot_bytes(), p.bytes() - at);
    if (!tree.is_top()) p.copy(input_of(me), p.input() + at, bytes);
    tree.barrier(index + 1, [&] {
      if (tree.is_top()) {
        const auto inputs = in_rank_order(
            p, [&](int rank) { return rank == me ? p.input() + at : input_of(rank); });
        p.reduce({result_of(me)}, inputs, bytes);
      } else if (!tree.is_leaf()) {
        p.copy(result_of(me), result_of(tree.parent()), bytes);
      }
    });
    const int holder = tree.is_leaf() && !tree.is_top() ? tree.parent() : me;
    where_used(p, collective.out, [&] { p.copy(p.output() + at, result_of(holder), bytes); });
  });
}

// Sets `flag` to 1 if the root is one of `ranks`, which ascend.
void flag_root_among(Builder& p, const program::Variable& flag, const std::vector<int>& ranks) {
  p.set(flag, 0);
  for (size_t first = 0, end = 0; first < ranks.size(); first = end) {
    for (end = first + 1; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
    p.when(p.root() - ranks[first] < end - first, [&] { p.set(flag, 1); });
  }
}

// A rank reads from the root if they share a cache, and otherwise from the first rank of its cache.
// That one reads from the root if they share a NUMA node, and otherwise from the node's first rank.
void spread_from_the_root(Builder& p, const Topology& topology, const RankTree& tree) {
  const int me = p.rank();
  const std::vector<int> cache = topology.sharing_cache(me);
  const std::vector<int> node = topology.sharing_numa_node(me);
  const program::Variable root_in_cache = p.variable();
  const program::Variable root_in_node = p.variable();
  flag_root_among(p, root_in_cache, cache);
  flag_root_among(p, root_in_node, node);

  const program::Variable source = p.variable();
  const program::Variable passes_on = p.variable();
  p.set(source, p.root());
  p.set(passes_on, 0);
  if (me != cache[0]) p.when(root_in_cache == 0, [&] { p.set(source, cache[0]); });
  if (me == cache[0] && me != node[0]) p.when(root_in_node == 0, [&] { p.set(source, node[0]); });
  if (me == cache[0] && cache.size() > 1) p.when(root_in_cache == 0, [&] { p.set(passes_on, 1); });
  if (me == node[0] && node.size() > 1) p.when(root_in_node == 0, [&] { p.set(passes_on, 1); });

  tree.barrier(1);
  p.for_chunks(p.bytes(), p.slot_bytes(), [&](Value at, Value bytes) {
    const Value index = at / p.slot_bytes();
    const Value slot = index % kTreeSlots * p.slot_bytes();
    const Place mine = Builder::stage(me) + slot;
    const Place theirs = Builder::stage(source) + slot;
    const auto pass_on = [&](const Place& from) {
      p.copy(mine, from, bytes);
      p.signal(kFilled);
    };
    p.when(
        p.root() == me,
        [&] {
          pass_on(p.input() + at);
          p.copy(p.output() + at, p.input() + at, bytes);
        },
        [&] {
          p.wait(source, kFilled, index + 1);
          p.when(
              passes_on != 0,
              [&] {
                pass_on(theirs);
                p.copy(p.output() + at, mine, bytes);
              },
              [&] { p.copy(p.output() + at, theirs, bytes); });
        });
    // Before the slots are filled again, all must have read them.
    p.when((index + 1) % kTreeSlots == 0, [&] {
      p.when(at + bytes < p.bytes(), [&] { tree.barrier((index + 1) / kTreeSlots + 1); });
    });
  });
}

}  // namespace

void record_tree(Builder& p, const Collective& collective, const Topology& topology) {
  const RankTree tree(p, topology);
  if (collective.reduces()) return reduce_at_the_top(p, collective, tree);
  if (collective.pattern == Pattern::broadcast) return spread_from_the_root(p, topology, tree);
  tree.barrier(1);
}

}  // namespace tutti
