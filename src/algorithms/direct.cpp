// Direct, for large calls: data goes straight to the host that wants it, once, however many ranks
// there want it. This file has the gathers and scatters, which take one network step. The others
// are in direct_shared.cpp and all_to_all.cpp.

#include <bit>

#include "algorithms/cost_model.hpp"
#include "algorithms/host_tree.hpp"
#include "algorithms/lockstep.hpp"

namespace tutti {
namespace {

// The pipelines count on the first.
constexpr unsigned kBarrierCounter = program::kCounters - 1;

// An uneven call sends no empty block. The transfers of its first piece are its agreement unless a
// block is empty, which all ranks know, and then a barrier is. That of two hosts is a single
// exchange, which can go with the first piece: the lockstep passes it on to the neighbours.
void meet_if_any_is_empty(Builder& p, const Placement& placement, program::Table lengths) {
  const program::Variable shortest = p.variable();
  p.set(shortest, 1);
  p.repeat(p.size(), [&](Value rank) { p.set(shortest, min(shortest, p.lookup(lengths, rank))); });
  p.when(shortest == 0, [&] {
    if (placement.hosts().count() > 2) return placement.barrier(kBarrierCounter);
    if (p.rank() != placement.leader()) return;
    const int other = placement.counterpart(1 - placement.host(), 0);
    p.send(other, Builder::stage(p.rank()), 0);
    p.receive(Builder::stage(p.rank()), other, 0);
  });
}

void if_needed(Builder& p, const Collective& collective, Value bytes,
               const Builder::Body& transfer) {
  collective.uneven ? p.when(bytes != 0, transfer) : transfer();
}

// Each rank sends its block to its counterpart on every other host, which shares it there.
void all_gather(Builder& p, const Placement& placement, const Collective& collective) {
  constexpr Ring kArrivals{0, kNetworkSteps + 1, 3};
  static_assert(kArrivals.end() <= kDirectSlots);

  const int me = p.rank();
  const Blocks blocks(p, collective);
  const Value cell = cell_bytes(p.slot_bytes() * kArrivals.slots_each, p.size());

  const auto share = [&](const Piece& piece) {
    const Place from = p.input() + piece.at;
    const Value bytes = blocks.received_bytes(me, piece);
    const Place cells = Builder::stage(me) + kArrivals.offset(p, piece);
    if_needed(p, collective, bytes, [&] {
      for_each(p, placement.counterparts(placement.index()),
               [&](Value, Value rank) { p.send(rank, from, bytes); });
    });
    for_each(p, placement.served_by(me), [&](Value, Value rank) {
      const Place to =
          placement.alone() ? blocks.received_from(rank) + piece.at : cells + cell * rank;
      const Value theirs = blocks.received_bytes(rank, piece);
      if_needed(p, collective, theirs, [&] { p.receive(to, rank, theirs); });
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
  if (collective.uneven) meet_if_any_is_empty(p, placement, program::Table::recv_bytes);
  lockstep(p, placement, Pieces(p, cell), phases);
}

// The mirror image: a rank's counterpart on each host reduces that host's blocks for it, and the
// rank combines what they send by the tree.
void reduce_scatter(Builder& p, const Placement& placement, const Collective& collective) {
  constexpr Ring kOffers{0, 2};
  constexpr Ring kPartials{kOffers.end(), 2};
  constexpr Ring kVersions{kPartials.end(), 2};
  static_assert(kVersions.end() <= kDirectSlots);

  const int me = p.rank();
  const Blocks blocks(p, collective);
  const HostTree tree(p, placement, collective);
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
    if_needed(p, collective, own_bytes, [&] {
      tree.for_counterparts(placement.index(), [&](Value host, Value rank, Value growth) {
        p.receive(cell_in(kVersions, piece, host), rank, own_bytes * growth);
      });
    });
    for_each(p, placement.served_by(me), [&](Value, Value rank) {
      const Value bytes = blocks.sent_bytes(rank, piece);
      const Place result = reduce_for(piece, rank, bytes);
      if_needed(p, collective, bytes, [&] { p.send(rank, result, bytes * tree.own_growth()); });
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
  if (collective.uneven) meet_if_any_is_empty(p, placement, program::Table::send_bytes);
  lockstep(p, placement, Pieces(p, cell / tree.host_growth()), phases);
}

// Each block has one source and one destination, so it goes whole from one buffer to the other.
void gather_or_scatter(Builder& p, const Placement& placement, const Collective& collective) {
  const Blocks blocks(p, collective);
  std::vector<Numbered> remote;
  for (const int rank : p.peers()) {
    if (placement.hosts().of(rank) != placement.host()) remote.push_back({0, rank});
  }
  const Visit send = [&](Value, Value rank) { p.send(rank, blocks.sent_to(rank), p.bytes()); };
  const Visit receive = [&](Value, Value rank) {
    p.receive(blocks.received_from(rank), rank, p.bytes());
  };
  const bool gathers = collective.out.root_only;
  p.when(
      placement.root_host() == placement.host(),
      [&] {
        p.when(p.root() == p.rank(), [&] { for_each(p, remote, gathers ? receive : send); });
        exchange_with_neighbours(p, placement, collective);
      },
      [&] { (gathers ? send : receive)(0, p.root()); });
}

// For the collectives with a block per rank.
double one_step_time(const ModelledCall& call) {
  const uint64_t own = largest_host(call.hosts);
  const uint64_t remote = call.hosts.by_rank().size() - own;
  const Pattern pattern = call.collective.pattern;
  const bool sends_to_each_rank = pattern == Pattern::all_to_all || pattern == Pattern::scatter;
  const uint64_t others = pattern == Pattern::gather ? 1 : call.hosts.count() - 1;
  const uint64_t blocks = remote * (pattern == Pattern::all_to_all ? own : 1);
  const double sending = (sends_to_each_rank ? remote : others) * kNetworkOverhead;
  return kNetworkLatency + std::max(link_time(blocks * call.bytes), sending) +
         read_time((own - 1) * call.bytes);
}

}  // namespace

void exchange_with_neighbours(Builder& p, const Placement& placement,
                              const Collective& collective) {
  if (!placement.alone()) return record_one_shot(p, collective, program::Space::stage);
  const Blocks blocks(p, collective);
  const Value bytes = blocks.received_bytes(p.rank());
  const Place to = blocks.received_from(p.rank());
  p.copy(to, blocks.sent_to(p.rank()), bytes);
}

void record_direct_mapped(Builder& p, const Collective& collective) {
  const Placement placement(p);
  p.agree();  // only then are the neighbours' buffers mapped
  if (collective.rooted()) placement.barrier(kBarrierCounter);
  record_direct_reduction(p, placement, collective, true);
}

void record_direct(Builder& p, const Collective& collective) {
  const Placement placement(p);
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
      return all_gather(p, placement, collective);
    case Pattern::reduce_scatter:
      return reduce_scatter(p, placement, collective);
    case Pattern::all_to_all:
      return record_direct_all_to_all(p, placement, collective);
    default:
      return gather_or_scatter(p, placement, collective);
  }
}

double direct_time(const ModelledCall& call) {
  const Collective& collective = call.collective;
  const bool shares_block =
      collective.in.extent == Extent::one_block && collective.out.extent == Extent::one_block;
  const double barrier =
      collective.rooted() ? std::bit_width(call.hosts.count() - 1U) * kStepTime : 0;
  return barrier + (shares_block ? direct_shared_time(call) : one_step_time(call));
}

}  // namespace tutti
