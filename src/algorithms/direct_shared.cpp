// Direct all-reduce, reduce and broadcast: the collectives in which all ranks share one block.
//
// Each piece is cut into a slice per rail, and each slice into a share per host. A share goes to
// the host that owns it, which combines the H versions by the tree and sends the result to all who
// want it. An all-reduce uses only as many rails for a piece as leave its shares long. Cost: two
// network steps. Of N bytes, a host sends 2 (H-1) N / H in an all-reduce, and at most N in a reduce
// or a broadcast. A host of several ranks sends its shares of float16 and fp8 as float32, but the
// results stay narrow.

#include "algorithms/cost_model.hpp"
#include "algorithms/host_tree.hpp"
#include "algorithms/rails.hpp"

namespace tutti {
namespace {

constexpr unsigned kOfferStep = 0;
constexpr unsigned kShareStep = kOfferStep + kLocalSteps;
constexpr unsigned kResultStep = kShareStep + kNetworkSteps;
constexpr unsigned kCollectStep = kResultStep + kNetworkSteps;

// Two hosts' all-reduce of up to so many pieces takes few steps, so it may use every rail.
constexpr uint64_t kFewPieces = 4;

Range grown(const Range& range, Value growth) { return {range.at * growth, range.bytes * growth}; }

// The root's link is full with the block itself, so the other hosts do the owning.
uint64_t count_owners(const Collective& collective, const Hosts& hosts) {
  return hosts.count() - (collective.rooted() ? 1 : 0);
}

// Ranks that are alone stage only the versions of an all-reduce. So if all are, and have many
// shares to make, a piece takes the slots that the rest would have.
unsigned slots_in_piece(const Collective& collective, const Hosts& hosts) {
  const bool all_alone = largest_host(hosts) == 1;
  return all_alone && !collective.rooted() && hosts.count() > 2 ? kDirectSlots / 2 : 1;
}

// A piece's slots have room for every host's version of each share that this host owns.
template <class Number>
Number most_piece_bytes(const Collective& collective, const Hosts& hosts, Number slot_bytes) {
  const Number room = slot_bytes * slots_in_piece(collective, hosts);
  return (room / hosts.count() & ~(kWidestElement - 1)) * count_owners(collective, hosts);
}

template <class Number>
Number rails_in_use(const Collective& collective, const Hosts& hosts, Number piece_bytes,
                    Number pieces) {
  const uint64_t all = count_rails(hosts);
  if (collective.rooted() || all == 1) return all;
  const Number is_short = hosts.count() == 2 ? lesser<Number>(kFewPieces / pieces, 1) : 0;
  return within<Number>(piece_bytes / (kLongTransferBytes * hosts.count()) + is_short * all, 1,
                        all);
}

// Who owns which bytes of a piece.
class Shares {
 public:
  /// `growth`: of the longest of the hosts' versions of a share.
  Shares(Builder& p, const Placement& placement, const Collective& collective, Value growth)
      : p_(p),
        placement_(placement),
        collective_(collective),
        growth_(growth),
        unit_(kWidestElement / growth),
        hosts_(placement.hosts().count()),
        owners_(count_owners(collective, placement.hosts())),
        root_host_(collective.rooted() ? placement.root_host() : 0),
        pieces_(p, most_piece_bytes(collective, placement.hosts(), p.slot_bytes()) / growth) {}

  Value root_host() const { return root_host_; }
  const Pieces& pieces() const { return pieces_; }
  Rails rails(const Piece& piece) const {
    const Value in_use =
        rails_in_use(collective_, placement_.hosts(), piece.bytes, pieces_.count());
    return {p_, placement_, piece, in_use, unit_ * owners_};
  }

  Cut cut(const Slice& slice) const { return {slice, owners_, unit_}; }
  /// Which of a slice's shares a host owns. One beyond the last is empty.
  Value index_of(Value host) const {
    if (!collective_.rooted()) return host;
    // Of two hosts, the one without the root would only send a reduction back.
    if (collective_.pattern == Pattern::reduce && hosts_ == 2) return host ^ root_host_;
    return (host + (hosts_ - 1) - root_host_) % hosts_;
  }
  Range owned(const Cut& shares) const { return shares[index_of(placement_.host())]; }
  /// Where the versions of a slice's share begin, among those of the piece.
  Value versions_at(const Slice& slice) const { return slice.at / owners_ * hosts_ * growth_; }

  // An all-reduce needs even its empty transfers, for agreement. The others have had a barrier.
  void send(Value to, const Place& from, const Range& range) const {
    if_needed(range, [&] { p_.send(to, from + range.at, range.bytes); });
  }
  void receive(const Place& to, Value from, const Range& range) const {
    if_needed(range, [&] { p_.receive(to + range.at, from, range.bytes); });
  }

 private:
  void if_needed(const Range& range, const Builder::Body& transfer) const {
    collective_.rooted() ? p_.when(range.bytes != 0, transfer) : transfer();
  }

  Builder& p_;
  const Placement& placement_;
  const Collective& collective_;
  Value growth_;
  Value unit_;  // whole elements, which grow to at most kWidestElement
  uint64_t hosts_;
  uint64_t owners_;
  Value root_host_;
  Pieces pieces_;
};

}  // namespace

void record_direct_reduction(Builder& p, const Placement& placement, const Collective& collective,
                             bool maps_inputs) {
  constexpr Ring kVersions{0, 2};
  constexpr Ring kOffers{kVersions.end(), 2};
  constexpr Ring kPartials{kOffers.end(), 2};
  constexpr Ring kResults{kPartials.end(), 3};
  static_assert(kResults.end() <= kDirectSlots);

  const int me = p.rank();
  const HostTree tree(p, placement, collective);
  const Shares shares(p, placement, collective, tree.host_growth());
  const auto mine = [&](const Ring& ring, const Piece& piece) {
    return Builder::stage(me) + ring.offset(p, piece);
  };
  // This host's result for the piece.
  const auto partial = [&](const Piece& piece) {
    return placement.alone() ? p.input() + piece.at : mine(kPartials, piece);
  };
  const auto versions_of = [&](const Piece& piece, const Slice& slice) {
    const Ring ring{kVersions.first_slot, kVersions.depth,
                    slots_in_piece(collective, placement.hosts())};
    return mine(ring, piece) + shares.versions_at(slice);
  };

  const auto offer = [&](const Piece& piece) {
    shares.rails(piece).offer(kOffers.offset(p, piece));
  };

  const auto share = [&](const Piece& piece) {
    shares.rails(piece).for_mine([&](const Slice& slice) {
      const Place ours = partial(piece);
      if (!placement.alone()) {
        const Value offered = kOffers.offset(p, piece) + slice.at;
        const auto offer_of = [&](int rank) {
          return rank == me || maps_inputs ? Builder::input(rank) + (piece.at + slice.at)
                                           : Builder::stage(rank) + offered;
        };
        tree.combine_ranks(ours + slice.at * tree.own_growth(), offer_of, slice.bytes);
      }
      const Cut cut = shares.cut(slice);
      const Value owned = shares.owned(cut).bytes;
      const Place versions = versions_of(piece, slice);
      const Value stride = owned * tree.host_growth();
      tree.for_counterparts(slice.rail, [&](Value host, Value rank, Value growth) {
        shares.send(rank, ours, grown(cut[shares.index_of(host)], tree.own_growth()));
        shares.receive(versions, rank, {stride * host, owned * growth});
      });
    });
  };

  const auto finish = [&](const Piece& piece) {
    shares.rails(piece).for_mine([&](const Slice& slice) {
      const Cut cut = shares.cut(slice);
      const Range owned = shares.owned(cut);
      const Place versions = versions_of(piece, slice);
      const Value stride = owned.bytes * tree.host_growth();
      const Place ours = partial(piece) + owned.at * tree.own_growth();
      const auto combine_into = [&](const Place& result) {
        const auto version_of = [&](int host) { return versions + stride * host; };
        tree.combine_hosts(result + owned.at, ours, version_of, owned.bytes);
      };
      const auto keep_result = [&] {
        const Place result = placement.alone() ? p.output() + piece.at : mine(kResults, piece);
        combine_into(result);
        for_each(p, placement.counterparts(slice.rail), [&](Value host, Value rank) {
          if (!collective.rooted()) shares.send(rank, result, owned);
          shares.receive(result, rank, cut[shares.index_of(host)]);
        });
      };
      if (!collective.rooted()) return keep_result();
      p.when(shares.root_host() == placement.host(), keep_result, [&] {
        const Place result = mine(kResults, piece);
        combine_into(result);
        for_each(p, placement.counterparts(slice.rail), [&](Value host, Value rank) {
          p.when(host == shares.root_host(), [&] { shares.send(rank, result, owned); });
        });
      });
    });
  };

  const auto collect = [&](const Piece& piece) {
    where_used(p, collective.out, [&] { shares.rails(piece).collect(kResults.offset(p, piece)); });
  };

  std::vector<TimedPhase> phases = {{kShareStep, share}, {kResultStep, finish}};
  if (!placement.alone() && !maps_inputs) phases.insert(phases.begin(), {kOfferStep, offer});
  if (!placement.alone()) phases.push_back({kCollectStep, collect});
  lockstep(p, placement, shares.pieces(), phases);
}

void record_direct_broadcast(Builder& p, const Placement& placement, const Collective& collective) {
  constexpr Ring kOffers{0, kResultStep - kOfferStep};
  constexpr Ring kResults{kOffers.end(), kCollectStep - kShareStep + 1};
  static_assert(kResults.end() <= kDirectSlots);

  const int me = p.rank();
  const Shares shares(p, placement, collective, 1);
  // Visits this rank's peers on the other hosts, with the shares of the slice that they have in
  // common.
  using ShareVisit = std::function<void(Value host, Value rank, const Cut& cut)>;
  const auto for_peers = [&](const Piece& piece, const ShareVisit& visit) {
    shares.rails(piece).for_mine([&](const Slice& slice) {
      const Cut cut = shares.cut(slice);
      for_each(p, placement.counterparts(slice.rail),
               [&](Value host, Value rank) { visit(host, rank, cut); });
    });
  };

  const auto offer = [&](const Piece& piece) {
    p.when(p.root() == me, [&] {
      p.copy(Builder::stage(me) + kOffers.offset(p, piece), p.input() + piece.at, piece.bytes);
    });
  };
  const auto hand_out = [&](const Piece& piece) {
    const Place input = p.input() + piece.at;
    const Place offered =
        placement.alone() ? input : Builder::stage(p.root()) + kOffers.offset(p, piece);
    for_peers(piece, [&](Value host, Value rank, const Cut& cut) {
      shares.send(rank, offered, cut[shares.index_of(host)]);
    });
    const Place to = p.output() + piece.at;
    p.when(
        p.root() == me, [&] { p.copy(to, input, piece.bytes); },
        [&] { p.copy(to, offered, piece.bytes); });
  };

  const auto result = [&](const Piece& piece) {
    return placement.alone() ? p.output() + piece.at
                             : Builder::stage(me) + kResults.offset(p, piece);
  };
  const auto take_share = [&](const Piece& piece) {
    const Place to = result(piece);
    for_peers(piece, [&](Value host, Value rank, const Cut& cut) {
      p.when(host == shares.root_host(), [&] { shares.receive(to, rank, shares.owned(cut)); });
    });
  };
  const auto swap_shares = [&](const Piece& piece) {
    const Place known = result(piece);
    for_peers(piece, [&](Value host, Value rank, const Cut& cut) {
      p.when(host != shares.root_host(), [&] {
        shares.send(rank, known, shares.owned(cut));
        shares.receive(known, rank, cut[shares.index_of(host)]);
      });
    });
  };
  const auto collect = [&](const Piece& piece) {
    shares.rails(piece).collect(kResults.offset(p, piece));
  };

  std::vector<TimedPhase> at_root = {{kShareStep, hand_out}};
  std::vector<TimedPhase> elsewhere = {{kShareStep, take_share}, {kResultStep, swap_shares}};
  if (!placement.alone()) {
    at_root.insert(at_root.begin(), {kOfferStep, offer});
    elsewhere.push_back({kCollectStep, collect});
  }
  p.when(
      shares.root_host() == placement.host(),
      [&] { lockstep(p, placement, shares.pieces(), at_root); },
      [&] { lockstep(p, placement, shares.pieces(), elsewhere); });
}

// Pieces are equally long, so those of a call may have little more than half of the slot.
uint64_t ample_direct_slot(const Collective& collective, const Hosts& hosts) {
  const uint64_t rails = std::max(count_rails(hosts), 2);
  return kLongTransferBytes * hosts.count() * rails / slots_in_piece(collective, hosts);
}

uint64_t direct_piece_bytes(const Collective& collective, const Hosts& hosts, uint64_t slot_bytes) {
  return most_piece_bytes(collective, hosts, slot_bytes);
}

// The work within a host is hidden behind the transfers, but for that on the first and last piece.
double direct_shared_time(const ModelledCall& call) {
  const auto& [collective, hosts, bytes, slot_bytes] = call;
  const uint64_t pieces = count_pieces(bytes, most_piece_bytes(collective, hosts, slot_bytes));
  const uint64_t piece = bytes / pieces;
  const uint64_t rails = rails_in_use(collective, hosts, piece, pieces);
  const double others = hosts.count() - 1;

  const double sent = collective.rooted() ? bytes + piece : 2 * bytes * others / hosts.count();
  const double sends = (collective.rooted() ? pieces + 1 : 2 * pieces) * others;
  double time = 2 * kNetworkLatency + std::max(link_time(sent), sends * kNetworkOverhead);
  const uint64_t neighbours = largest_host(hosts) - 1;
  const uint64_t slice = piece / rails;
  if (neighbours != 0) time += read_time((collective.reduces() ? neighbours * slice : 0) + piece);
  return time;
}

}  // namespace tutti
