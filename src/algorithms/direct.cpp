// Direct, for large calls: data goes straight to the host that wants it, once, however many ranks
// there want it. This file has the collectives with a block per rank, which take one network step.

#include "algorithms/catalog.hpp"
#include "algorithms/host_tree.hpp"
#include "algorithms/lockstep.hpp"

namespace tutti {
namespace {

// The pipelines count on the first.
constexpr unsigned kBarrierCounter = program::kCounters - 1;

// Each rank sends its block to its counterpart on every other host, which shares it there.
void all_gather(Builder& p, const Placement& placement, const Blocks& blocks) {
  constexpr Ring kArrivals{0, kNetworkSteps + 1, 3};
  static_assert(kArrivals.end() <= kDirectSlots);

  const int me = p.rank();
  const Value cell = cell_bytes(p.slot_bytes() * kArrivals.slots_each, p.size());

  const auto share = [&](const Piece& piece) {
    const Place from = p.input() + piece.at;
    const Value bytes = blocks.received_bytes(me, piece);
    const Place cells = Builder::stage(me) + kArrivals.offset(p, piece);
    for_each(p, placement.counterparts(), [&](Value, Value rank) { p.send(rank, from, bytes); });
    for_each(p, placement.served_by(me), [&](Value, Value rank) {
      const Place to =
          placement.alone() ? blocks.received_from(rank) + piece.at : cells + cell * rank;
      p.receive(to, rank, blocks.received_bytes(rank, piece));
    });
    if (!placement.alone()) p.copy(cells + cell * me, from, bytes);
    p.copy(blocks.received_from(me) + piece.at, from, bytes);
  };

  const auto collect = [&](const Piece& piece) {
    const Value offset = kArrivals.offset(p, piece);
    for (const int holder : placement.neighbours()) {
      std::vector<Numbered> held = placement.served_by(holder);
      if (holder != me) held.push_back({placement.host(), holder});
      for_each(p, held, [&](Value, Value rank) {
        const Place from = Builder::stage(holder) + (offset + cell * rank);
        const Value bytes = blocks.received_bytes(rank, piece);
        p.copy(blocks.received_from(rank) + piece.at, from, bytes);
      });
    }
  };

  std::vector<TimedPhase> phases = {{0, share}};
  if (!placement.alone()) phases.push_back({kNetworkSteps, collect});
  lockstep(p, placement, cell, phases);
}

// The mirror image: a rank's counterpart on each host reduces that host's blocks for it, and the
// rank combines what they send by the tree.
void reduce_scatter(Builder& p, const Placement& placement, const HostTree& tree,
                    const Blocks& blocks) {
  constexpr Ring kOffers{0, 2};
  constexpr Ring kPartials{kOffers.end(), 2};
  constexpr Ring kVersions{kPartials.end(), 2};
  static_assert(kVersions.end() <= kDirectSlots);

  const int me = p.rank();
  const Value cell = cell_bytes(p.slot_bytes(), p.size());
  const auto cell_in = [&](const Ring& ring, const Piece& piece, Value index) {
    const Value offset = ring.offset(p, piece);
    return Builder::stage(me) + (offset + cell * index);
  };
  // This host's result for `rank`.
  const auto partial = [&](const Piece& piece, Value rank) {
    return placement.alone() ? blocks.sent_to(rank) + piece.at : cell_in(kPartials, piece, rank);
  };
  const auto reduce_for = [&](const Piece& piece, Value rank, Value bytes) {
    const Place to = partial(piece, rank);
    if (placement.alone()) return to;
    const Value offset = cell_in(kOffers, piece, rank).offset;
    const auto offer_of = [&](int from) {
      return from == me ? blocks.sent_to(rank) + piece.at : Builder::stage(from) + offset;
    };
    tree.combine_ranks(to, offer_of, bytes);
    return to;
  };

  const auto offer = [&](const Piece& piece) {
    for (const int reducer : placement.neighbours()) {
      if (reducer == me) continue;
      std::vector<Numbered> wanted = placement.served_by(reducer);
      wanted.push_back({placement.host(), reducer});
      for_each(p, wanted, [&](Value, Value rank) {
        const Place to = cell_in(kOffers, piece, rank);
        const Value bytes = blocks.sent_bytes(rank, piece);
        p.copy(to, blocks.sent_to(rank) + piece.at, bytes);
      });
    }
  };

  const auto share = [&](const Piece& piece) {
    const Value own_bytes = blocks.sent_bytes(me, piece);
    tree.for_counterparts([&](Value host, Value rank, Value growth) {
      p.receive(cell_in(kVersions, piece, host), rank, own_bytes * growth);
    });
    for_each(p, placement.served_by(me), [&](Value, Value rank) {
      const Value bytes = blocks.sent_bytes(rank, piece);
      const Place result = reduce_for(piece, rank, bytes);
      p.send(rank, result, bytes * tree.own_growth());
    });
    reduce_for(piece, me, own_bytes);
  };

  const auto finish = [&](const Piece& piece) {
    const Value bytes = blocks.sent_bytes(me, piece);
    const Place versions = cell_in(kVersions, piece, 0);
    const Place ours = partial(piece, me);
    tree.combine_hosts(
        p.output() + piece.at, ours, [&](int host) { return versions + cell * host; }, bytes);
  };

  std::vector<TimedPhase> phases = {{kLocalSteps, share}, {kLocalSteps + kNetworkSteps, finish}};
  if (!placement.alone()) phases.insert(phases.begin(), {0, offer});
  lockstep(p, placement, cell / tree.host_growth(), phases);
}

// Each block has one source and one destination, so it goes whole from one buffer to the other.
// Meanwhile the neighbours exchange theirs, as if there were no other host.
void exchange_blocks(Builder& p, const Placement& placement, const Collective& collective,
                     const Blocks& blocks) {
  const int me = p.rank();
  std::vector<Numbered> remote;
  for (const int rank : p.peers()) {
    if (placement.hosts().of(rank) != placement.host()) remote.push_back({0, rank});
  }
  const auto length = [&](program::Table table, Value rank) {
    return collective.uneven ? p.lookup(table, rank) : p.bytes();
  };
  const Visit send = [&](Value, Value rank) {
    const Value bytes = length(program::Table::send_bytes, rank);
    p.send(rank, blocks.sent_to(rank), bytes);
  };
  const Visit receive = [&](Value, Value rank) {
    const Value bytes = length(program::Table::recv_bytes, rank);
    p.receive(blocks.received_from(rank), rank, bytes);
  };
  const auto with_neighbours = [&] {
    if (!placement.alone()) return record_one_shot(p, collective, program::Space::stage);
    const Value bytes = length(program::Table::recv_bytes, me);
    const Place to = blocks.received_from(me);
    p.copy(to, blocks.sent_to(me), bytes);
  };

  if (collective.rooted()) {
    const bool gathers = collective.out.root_only;
    p.when(
        placement.root_host() == placement.host(),
        [&] {
          p.when(p.root() == me, [&] { for_each(p, remote, gathers ? receive : send); });
          with_neighbours();
        },
        [&] { (gathers ? send : receive)(0, p.root()); });
    return;
  }
  for_each(p, remote, send);
  for_each(p, remote, receive);
  with_neighbours();
  // Only a pair can tell that its counts differ. The others must not finish without its word.
  if (collective.uneven) {
    p.flush();
    placement.barrier(kBarrierCounter);
  }
}

}  // namespace

void record_direct_mapped(Builder& p, const Collective& collective) {
  const Placement placement(p);
  p.agree();  // only then are the neighbours' buffers mapped
  if (collective.rooted()) placement.barrier(kBarrierCounter);
  record_direct_reduction(p, placement, collective, true);
}

void record_direct(Builder& p, const Collective& collective) {
  const Placement placement(p);
  const Blocks blocks(p, collective);
  // Ranks that disagree on the root might all wait, each for another, and never compare their
  // calls. The other collectives begin with a transfer between every two hosts' first ranks.
  if (collective.rooted()) placement.barrier(kBarrierCounter);
  switch (collective.pattern) {
    case Pattern::all_reduce:
    case Pattern::reduce:
      return record_direct_reduction(p, placement, collective, false);
    case Pattern::broadcast:
      return record_direct_broadcast(p, placement, collective);
    case Pattern::all_gather:
      return all_gather(p, placement, blocks);
    case Pattern::reduce_scatter:
      return reduce_scatter(p, placement, HostTree(p, placement, collective), blocks);
    default:
      return exchange_blocks(p, placement, collective, blocks);
  }
}

}  // namespace tutti
