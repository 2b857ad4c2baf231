// Halving and doubling, for all-reduces and reduces that are too long for `doubling` and have too
// many hosts for `direct`. Going up the hosts' tree, a host keeps one half of what it holds, and
// swaps the other with its partner across the node. Going down, the partners swap their results.
// Where a half would be too short to be worth a step back, they swap the whole, as in `doubling`.
//
// At depth floor(log2 H) the tree has a power of two of nodes, each of one host or two. So unless H
// is a power of two, the block is cut in two from the start. The hosts of a pair take one half
// each, and a single host takes both.
//
// Cost: fewer than 2 ceil(log2 H) network steps for a piece. Of a long call's N bytes, a host sends
// little more than 2 N. If H is no power of two, the pairs' own steps add the time of N bytes.

#include <bit>

#include "algorithms/cost_model.hpp"
#include "algorithms/host_tree.hpp"
#include "algorithms/rails.hpp"

namespace tutti {
namespace {

constexpr unsigned kInputsStaged = 0;
constexpr unsigned kResultsStaged = 1;

enum HalvingSlot { kInputSlot, kHostSlot, kNodeSlot, kHeardSlot, kResultSlot };
static_assert(kResultSlot < kHalvingSlots);

// The link takes about as long over so many bytes as over an empty step.
constexpr uint64_t kStepBytes = 16 * kKiB;
// A rail more doubles the sends of a short call, so it must bring this much work to share.
constexpr uint64_t kLeastRailBytes = 2 * kLongTransferBytes;
// Halving spares the link and rails spare the cores. After three halvings little is left to spare.
constexpr int kHalvingsBeforeRails = 3;

// The levels above the pairs.
int levels_of(const Hosts& hosts) { return std::bit_width<unsigned>(hosts.count()) - 1; }
uint64_t parts_of(const Hosts& hosts) {
  return std::has_single_bit<unsigned>(hosts.count()) ? 1 : 2;
}

// How finely a piece is divided. A call of several pieces keeps all of its transfers long.
template <class Number>
struct Grain {
  Number rails;
  Number least_half;  // of all rails together

  static Grain of(const Hosts& hosts, Number piece_bytes, Number pieces) {
    const uint64_t long_slice = kLongTransferBytes * parts_of(hosts);
    const Number is_long = lesser<Number>(pieces - 1, 1);
    const uint64_t halved = long_slice << std::min(levels_of(hosts) - 1, kHalvingsBeforeRails);
    const Number rails = within<Number>(
        piece_bytes / greater<Number>(is_long * halved, kLeastRailBytes), 1, count_rails(hosts));
    return {rails, greater<Number>(is_long * long_slice * rails, kStepBytes)};
  }

  /// 1 if the piece is halved at `level`, and else 0. At the top that would save no bytes.
  Number halves_at(const Hosts& hosts, Number piece_bytes, int level) const {
    if (level + 1 == levels_of(hosts)) return 0;
    return lesser<Number>((piece_bytes >> (level + 1)) / least_half, 1);
  }
};

// What a rank does with one peer at a node. Without halving, the two ranges are the same.
struct Swap {
  program::Condition in_use;
  int peer;
  Range kept;
  Range given;
};

// A node of the tree above this host.
struct Meeting {
  HostRange ours;
  HostRange theirs;
  Value halves;
  std::vector<Swap> swaps = {};

  bool is_left() const { return ours.first < theirs.first; }
};

// From the leaf up, each with the node at the pairs' depth that holds this host's partners there.
std::vector<std::pair<Level, HostRange>> path_of(const Placement& placement) {
  const std::vector<Level> levels = placement.levels();
  const size_t lowest = levels.size() - levels_of(placement.hosts());
  std::vector<std::pair<Level, HostRange>> path;
  for (size_t level = 0; level < levels.size(); ++level) {
    HostRange partners = levels[level].theirs;
    for (size_t below = level; below-- > lowest;) {
      partners = levels[below].is_left() ? partners.left() : partners.right();
    }
    path.emplace_back(levels[level], partners);
  }
  return path;
}

std::vector<Meeting> plan_meetings(const Placement& placement, const Piece& piece,
                                   const Grain<Value>& grain, const std::vector<Slice>& slices) {
  const Hosts& hosts = placement.hosts();
  const auto path = path_of(placement);
  const int in_pair = static_cast<int>(path.size()) - levels_of(hosts);
  std::vector<Meeting> meetings;
  for (const auto& [level, partners] : path) {
    const int above_pairs = static_cast<int>(meetings.size()) - in_pair;
    meetings.push_back({level.ours, level.theirs,
                        above_pairs < 0 ? 1 : grain.halves_at(hosts, piece.bytes, above_pairs)});
  }

  const auto climb = [&](const Slice& slice, Range held, int part) {
    for (size_t level = 0; level < meetings.size(); ++level) {
      Meeting& meeting = meetings[level];
      const HostRange partners = path[level].second;
      const int partner = std::min(partners.first + part, partners.end - 1);
      const Cut cut(held, meeting.halves + 1, kCacheLine);
      const Range left = cut[0];
      const Range right = cut[meeting.halves];
      held = meeting.is_left() ? left : right;
      meeting.swaps.push_back({slice.in_use, placement.counterpart(partner, slice.rail), held,
                               meeting.is_left() ? right : left});
    }
  };
  for (const Slice& slice : slices) {
    if (in_pair != 0) {
      climb(slice, slice, meetings.front().is_left() ? 0 : 1);
      continue;
    }
    const Cut parts(slice, parts_of(hosts), kCacheLine);
    for (uint64_t part = 0; part < parts_of(hosts); ++part) {
      climb(slice, parts[part], static_cast<int>(part));
    }
  }
  return meetings;
}

void for_swaps(Builder& p, const Meeting& meeting, const std::function<void(const Swap&)>& body) {
  for (const Swap& swap : meeting.swaps) p.when(swap.in_use, [&] { body(swap); });
}

// Takes `ours`, this host's result, up the tree, and leaves a part of the final one at `result`.
void combine_upwards(Builder& p, const HostTree& tree, const std::vector<Meeting>& meetings,
                     Place ours, const Place& result) {
  const Place node = Builder::stage(p.rank()) + p.slot_bytes() * kNodeSlot;
  const Place heard = Builder::stage(p.rank()) + p.slot_bytes() * kHeardSlot;
  for (const Meeting& meeting : meetings) {
    const Partial mine{ours, tree.precision(meeting.ours)};
    const Partial theirs{heard, tree.precision(meeting.theirs)};
    const Partial both =
        &meeting == &meetings.back() ? Partial{result} : Partial{node, Precision::node};
    const auto grown = [&](const Partial& whole, Value bytes) {
      return bytes * p.growth(whole.precision);
    };
    const auto part = [&](const Partial& whole, const Range& range) {
      return Partial{whole.place + grown(whole, range.at), whole.precision};
    };

    for_swaps(p, meeting, [&](const Swap& swap) {
      const Place told = part(mine, swap.given).place;
      p.send(swap.peer, told, grown(mine, swap.given.bytes));
      const Place to = part(theirs, swap.kept).place;
      p.receive(to, swap.peer, grown(theirs, swap.kept.bytes));
    });
    p.flush();
    for_swaps(p, meeting, [&](const Swap& swap) {
      std::vector<Partial> sides = {part(mine, swap.kept), part(theirs, swap.kept)};
      if (!meeting.is_left()) std::swap(sides[0], sides[1]);
      p.combine(part(both, swap.kept), sides, swap.kept.bytes);
    });
    ours = node;
  }
}

void complete_downwards(Builder& p, const std::vector<Meeting>& meetings, const Place& result) {
  for (auto meeting = std::next(meetings.rbegin()); meeting != meetings.rend(); ++meeting) {
    p.when(meeting->halves != 0, [&] {
      for_swaps(p, *meeting, [&](const Swap& swap) {
        p.send(swap.peer, result + swap.kept.at, swap.kept.bytes);
        p.receive(result + swap.given.at, swap.peer, swap.given.bytes);
      });
      p.flush();
    });
  }
}

}  // namespace

void record_halving(Builder& p, const Collective& collective) {
  const Placement placement(p);
  const HostTree tree(p, placement, collective);
  const int me = p.rank();
  const auto offset = [&](HalvingSlot slot) { return p.slot_bytes() * slot; };
  const bool holds_in_output = placement.alone() && !collective.rooted();
  const Pieces pieces(p, p.slot_bytes() / p.growth(Precision::node));

  p.repeat(pieces.count(), [&](Value index) {
    const Piece piece = pieces[index];
    const auto grain = Grain<Value>::of(placement.hosts(), piece.bytes, pieces.count());
    const Rails rails(p, placement, piece, grain.rails, kCacheLine);
    const Place input = p.input() + piece.at;
    const Place ours = placement.alone() ? input : Builder::stage(me) + offset(kHostSlot);
    const Place result =
        holds_in_output ? p.output() + piece.at : Builder::stage(me) + offset(kResultSlot);
    const auto meet_neighbours = [&](unsigned counter) {
      p.signal(counter);
      p.wait_all(counter, index + 1);
    };

    if (!placement.alone()) {
      rails.offer(offset(kInputSlot));
      meet_neighbours(kInputsStaged);
      rails.for_mine([&](const Slice& slice) {
        const auto offer_of = [&](int rank) {
          return (rank == me ? input : Builder::stage(rank) + offset(kInputSlot)) + slice.at;
        };
        tree.combine_ranks(ours + slice.at * tree.own_growth(), offer_of, slice.bytes);
      });
    }

    if (const std::vector<Slice> slices = rails.mine(); !slices.empty()) {
      const std::vector<Meeting> meetings = plan_meetings(placement, piece, grain, slices);
      combine_upwards(p, tree, meetings, ours, result);
      complete_downwards(p, meetings, result);
    }

    if (!placement.alone()) meet_neighbours(kResultsStaged);
    if (holds_in_output) return;
    where_used(p, collective.out, [&] { rails.collect(offset(kResultSlot)); });
  });
}

double halving_time(const ModelledCall& call) {
  const Hosts& hosts = call.hosts;
  const uint64_t pieces = count_pieces(call.bytes, call.slot_bytes);
  const uint64_t piece = call.bytes / pieces;
  const auto grain = Grain<uint64_t>::of(hosts, piece, pieces);
  const auto step = [&](uint64_t bytes) {
    return kStepTime + kNetworkOverhead * (parts_of(hosts) - 1) + link_time(bytes);
  };

  double time = parts_of(hosts) == 1 ? 0 : 2 * step(piece / 2);
  uint64_t held = piece;
  for (int level = 0; level < levels_of(hosts); ++level) {
    const uint64_t halves = grain.halves_at(hosts, piece, level);
    held >>= halves;
    time += (1 + halves) * step(held);
  }
  const uint64_t neighbours = largest_host(hosts) - 1;
  const uint64_t slice = piece / grain.rails;
  if (neighbours != 0) time += read_time(neighbours * slice + piece);
  return pieces * time;
}

}  // namespace tutti
