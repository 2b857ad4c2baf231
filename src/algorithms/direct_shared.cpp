// Direct all-reduce, reduce and broadcast: the collectives in which all ranks share one block.
//
// Each piece is cut into a slice per rail, and each slice into a share per host. Rail j is the j-th
// rank of every host, so there are as many as the smallest host has ranks. A share goes to the host
// that owns it, which combines the H versions by the tree and sends the result to all who want it.
// Cost: two network steps. Of N bytes, a host sends 2 (H-1) N / H in an all-reduce, and at most N
// in a reduce or a broadcast. A host of several ranks sends its shares of float16 and fp8 as
// float32, but the results stay narrow.

#include "algorithms/catalog.hpp"
#include "algorithms/host_tree.hpp"
#include "algorithms/lockstep.hpp"

namespace tutti {
namespace {

constexpr unsigned kOfferStep = 0;
constexpr unsigned kShareStep = kOfferStep + kLocalSteps;
constexpr unsigned kResultStep = kShareStep + kNetworkSteps;
constexpr unsigned kCollectStep = kResultStep + kNetworkSteps;

// Cuts a range into equal parts of whole units. The last ones may be short or empty.
class Cut {
 public:
  Cut(const Range& whole, uint64_t parts, Value unit)
      : whole_(whole),
        step_(parts == 1 ? whole.bytes : units_in(whole.bytes, unit * parts) * unit) {}

  Range operator[](Value index) const {
    const Value at = min(whole_.bytes, step_ * index);
    return {whole_.at + at, min(step_, whole_.bytes - at)};
  }

 private:
  static Value units_in(Value bytes, Value unit) { return (bytes + unit - 1) / unit; }

  Range whole_;
  Value step_;
};

Range grown(const Range& range, Value growth) { return {range.at * growth, range.bytes * growth}; }

// Who has which bytes of a piece.
class Rails {
 public:
  /// `growth`: of the longest of the hosts' versions of a share.
  Rails(Builder& p, const Placement& placement, const Collective& collective, Value growth)
      : p_(p),
        placement_(placement),
        growth_(growth),
        unit_(kWidestElement / growth),
        rooted_(collective.rooted()),
        hosts_(placement.hosts().count()),
        // The root's link is full with the block itself, so the other hosts do the owning.
        owners_(rooted_ ? hosts_ - 1 : hosts_),
        // But of two hosts, the other would only send a reduction back.
        root_owns_(collective.pattern == Pattern::reduce && hosts_ == 2),
        root_host_(rooted_ ? placement.root_host() : 0) {
    for (int host = 0; host < hosts_; ++host) {
      count_ = std::min(count_, static_cast<int>(placement.hosts().ranks(host).size()));
    }
  }

  bool is_rail() const { return placement_.index() < count_; }
  Value root_host() const { return root_host_; }
  /// A slot has room for every host's version of a share.
  Value piece_bytes() const {
    return cell_bytes(p_.slot_bytes(), size_t{1} * hosts_ * count_) / growth_ * (owners_ * count_);
  }

  Range slice(const Piece& piece, Value rail) const {
    return Cut({0, piece.bytes}, count_, unit_)[rail];
  }
  Range my_slice(const Piece& piece) const { return slice(piece, placement_.index()); }
  Cut shares(const Range& slice) const { return {slice, static_cast<uint64_t>(owners_), unit_}; }
  /// Which of the shares a host owns. One beyond the last is empty.
  Value share_of(Value host) const {
    if (!rooted_) return host;
    if (root_owns_) return host ^ root_host_;
    return (host + (hosts_ - 1) - root_host_) % hosts_;
  }

  // An all-reduce needs even its empty transfers, for agreement. The others have had a barrier.
  void send(Value to, const Place& from, const Range& range) const {
    if_needed(range, [&] { p_.send(to, from + range.at, range.bytes); });
  }
  void receive(const Place& to, Value from, const Range& range) const {
    if_needed(range, [&] { p_.receive(to + range.at, from, range.bytes); });
  }

  /// Copies a piece to the output from the rails, each of which has its slice at `offset`.
  void collect(const Piece& piece, Value offset) const {
    std::vector<Numbered> rails;
    for (int step = 0; step < count_; ++step) {
      const int rail = (placement_.index() + step) % count_;
      rails.push_back({rail, placement_.neighbours()[rail]});
    }
    const Cut slices({0, piece.bytes}, count_, unit_);
    for_each(p_, rails, [&](Value rail, Value rank) {
      const Range part = slices[rail];
      const Place to = p_.output() + (piece.at + part.at);
      p_.copy(to, Builder::stage(rank) + (offset + part.at), part.bytes);
    });
  }

 private:
  void if_needed(const Range& range, const Builder::Body& transfer) const {
    rooted_ ? p_.when(range.bytes != 0, transfer) : transfer();
  }

  Builder& p_;
  const Placement& placement_;
  Value growth_;
  Value unit_;  // whole elements, which grow to at most kWidestElement
  bool rooted_;
  int hosts_;
  int owners_;
  bool root_owns_;
  Value root_host_;
  int count_ = kMaxRanks;
};

}  // namespace

void record_direct_reduction(Builder& p, const Placement& placement, const Collective& collective,
                             bool maps_inputs) {
  constexpr Ring kOffers{0, 2};
  constexpr Ring kPartials{kOffers.end(), 2};
  constexpr Ring kVersions{kPartials.end(), 2};
  constexpr Ring kResults{kVersions.end(), 3};
  static_assert(kResults.end() <= kDirectSlots);

  const int me = p.rank();
  const HostTree tree(p, placement, collective);
  const Rails rails(p, placement, collective, tree.host_growth());
  const auto mine = [&](const Ring& ring, const Piece& piece) {
    return Builder::stage(me) + ring.offset(p, piece);
  };
  // This host's result for the piece.
  const auto partial = [&](const Piece& piece) {
    return placement.alone() ? p.input() + piece.at : mine(kPartials, piece);
  };

  const auto offer = [&](const Piece& piece) {
    const Range kept = rails.my_slice(piece);
    const Value rest = kept.at + kept.bytes;
    const Place to = mine(kOffers, piece);
    const Place from = p.input() + piece.at;
    p.copy(to, from, kept.at);
    p.copy(to + rest, from + rest, piece.bytes - rest);
  };

  const auto share = [&](const Piece& piece) {
    const Range slice = rails.my_slice(piece);
    const Place ours = partial(piece);
    if (!placement.alone()) {
      const Value offered = kOffers.offset(p, piece) + slice.at;
      const auto offer_of = [&](int rank) {
        return rank == me || maps_inputs ? Builder::input(rank) + (piece.at + slice.at)
                                         : Builder::stage(rank) + offered;
      };
      tree.combine_ranks(ours + slice.at * tree.own_growth(), offer_of, slice.bytes);
    }
    const Cut shares = rails.shares(slice);
    const Value owned = shares[rails.share_of(placement.host())].bytes;
    const Place versions = mine(kVersions, piece);
    const Value stride = owned * tree.host_growth();
    tree.for_counterparts([&](Value host, Value rank, Value growth) {
      rails.send(rank, ours, grown(shares[rails.share_of(host)], tree.own_growth()));
      rails.receive(versions, rank, {stride * host, owned * growth});
    });
  };

  const auto finish = [&](const Piece& piece) {
    const Cut shares = rails.shares(rails.my_slice(piece));
    const Range owned = shares[rails.share_of(placement.host())];
    const Place versions = mine(kVersions, piece);
    const Value stride = owned.bytes * tree.host_growth();
    const Place ours = partial(piece) + owned.at * tree.own_growth();
    const auto combine_into = [&](const Place& result) {
      tree.combine_hosts(
          result + owned.at, ours, [&](int host) { return versions + stride * host; }, owned.bytes);
    };
    const auto keep_result = [&] {
      const Place result = placement.alone() ? p.output() + piece.at : mine(kResults, piece);
      combine_into(result);
      for_each(p, placement.counterparts(), [&](Value host, Value rank) {
        if (!collective.rooted()) rails.send(rank, result, owned);
        rails.receive(result, rank, shares[rails.share_of(host)]);
      });
    };
    if (!collective.rooted()) return keep_result();
    p.when(rails.root_host() == placement.host(), keep_result, [&] {
      const Place result = mine(kResults, piece);
      combine_into(result);
      for_each(p, placement.counterparts(), [&](Value host, Value rank) {
        p.when(host == rails.root_host(), [&] { rails.send(rank, result, owned); });
      });
    });
  };

  const auto collect = [&](const Piece& piece) {
    where_used(p, collective.out, [&] { rails.collect(piece, kResults.offset(p, piece)); });
  };

  std::vector<TimedPhase> phases;
  if (!placement.alone() && !maps_inputs) phases.push_back({kOfferStep, offer});
  if (rails.is_rail()) phases.insert(phases.end(), {{kShareStep, share}, {kResultStep, finish}});
  if (!placement.alone()) phases.push_back({kCollectStep, collect});
  lockstep(p, placement, rails.piece_bytes(), phases);
}

void record_direct_broadcast(Builder& p, const Placement& placement, const Collective& collective) {
  constexpr Ring kOffers{0, kResultStep - kOfferStep};
  constexpr Ring kResults{kOffers.end(), kCollectStep - kShareStep + 1};
  static_assert(kResults.end() <= kDirectSlots);

  const int me = p.rank();
  const Rails rails(p, placement, collective, 1);

  const auto offer = [&](const Piece& piece) {
    p.when(p.root() == me, [&] {
      p.copy(Builder::stage(me) + kOffers.offset(p, piece), p.input() + piece.at, piece.bytes);
    });
  };
  const auto hand_out = [&](const Piece& piece) {
    const Place input = p.input() + piece.at;
    const Place offered =
        placement.alone() ? input : Builder::stage(p.root()) + kOffers.offset(p, piece);
    if (rails.is_rail()) {
      const Cut shares = rails.shares(rails.my_slice(piece));
      for_each(p, placement.counterparts(), [&](Value host, Value rank) {
        rails.send(rank, offered, shares[rails.share_of(host)]);
      });
    }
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
    const Range owned = rails.shares(rails.my_slice(piece))[rails.share_of(placement.host())];
    const Place to = result(piece);
    for_each(p, placement.counterparts(), [&](Value host, Value rank) {
      p.when(host == rails.root_host(), [&] { rails.receive(to, rank, owned); });
    });
  };
  const auto swap_shares = [&](const Piece& piece) {
    const Cut shares = rails.shares(rails.my_slice(piece));
    const Range owned = shares[rails.share_of(placement.host())];
    const Place known = result(piece);
    for_each(p, placement.counterparts(), [&](Value host, Value rank) {
      p.when(host != rails.root_host(), [&] {
        rails.send(rank, known, owned);
        rails.receive(known, rank, shares[rails.share_of(host)]);
      });
    });
  };
  const auto collect = [&](const Piece& piece) { rails.collect(piece, kResults.offset(p, piece)); };

  std::vector<TimedPhase> at_root = {{kShareStep, hand_out}};
  std::vector<TimedPhase> elsewhere;
  if (rails.is_rail()) elsewhere = {{kShareStep, take_share}, {kResultStep, swap_shares}};
  if (!placement.alone()) {
    at_root.insert(at_root.begin(), {kOfferStep, offer});
    elsewhere.push_back({kCollectStep, collect});
  }
  const Value piece_bytes = rails.piece_bytes();
  p.when(
      rails.root_host() == placement.host(), [&] { lockstep(p, placement, piece_bytes, at_root); },
      [&] { lockstep(p, placement, piece_bytes, elsewhere); });
}

}  // namespace tutti
