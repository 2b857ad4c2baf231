#include "comm/cuda/hierarchical_route.hpp"

#include "comm/calls/planner.hpp"
#include "comm/health/health.hpp"
#include "kernels/combine.hpp"

namespace tutti::cuda {
namespace {

using program::Table;

constexpr int kEveryRank = -1;

std::vector<int> ranks_of_rail(const Hosts& hosts, size_t rail) {
  std::vector<int> ranks;
  for (int host = 0; host < hosts.count(); ++host) {
    ranks.push_back(hosts.ranks(host)[rail % hosts.ranks(host).size()]);
  }
  return ranks;
}

// A host's result has the precision that a CPU gives it.
tutti_dtype type_of_partials(const Call& call) {
  const bool is_wide = call.op == TUTTI_SCALED_SUM
                           ? is_narrow_float(call.dtype)
                           : growth_of(program::Precision::host, call.dtype, call.op) != 1;
  return is_wide ? TUTTI_FLOAT32 : call.dtype;
}

}  // namespace

/// Elements that one rail takes from every rank's input to some ranks' output.
struct HierarchicalRoute::Segment {
  size_t rail;
  size_t from;
  size_t to;
  size_t count;
  int receiver;       ///< or kEveryRank
  size_t packed = 0;  ///< where it lies among the segments of its card
};

/// One chunk of one call. Half of the window's scratch holds the card's segments as partial
/// results, and the other half whatever has been converted. The stream orders their uses.
class HierarchicalRoute::Reduction {
 public:
  static size_t step_of(const HierarchicalRoute& route, const Call& call) {
    const size_t elements = route.host_.chunk_bytes() / kDtypes[type_of_partials(call)].size;
    const bool scatters = call.collective().pattern == Pattern::reduce_scatter;
    return scatters ? std::bit_floor(elements / route.communicator_.size()) : elements;
  }

  Reduction(const HierarchicalRoute& route, const Call& call, size_t index)
      : route_(route),
        call_(call),
        hosts_(route.communicator_.hosts()),
        members_(hosts_.ranks(hosts_.of(route.communicator_.rank()))),
        me_(hosts_.local_index(route.communicator_.rank())),
        wide_(type_of_partials(call)),
        partials_(route.kernels_.scratch().data()),
        converted_(partials_ + route.host_.chunk_bytes()),
        by_card_(members_.size()) {
    const size_t step = step_of(route, call);
    for (Segment segment : cut(index * step, step)) {
      std::vector<Segment>& carried = by_card_[segment.rail % members_.size()];
      segment.packed = end_of(carried);
      if (segment.count != 0) carried.push_back(segment);
    }
  }

  /// Leaves this card's partial results at `on_host`.
  void reduce_on_cards(Stream stream, std::byte* on_host) const {
    for (size_t round = 0; round < rounds_of(by_card_); ++round) {
      Call step = step_within_host(TUTTI_REDUCE_SCATTER_V, wide_);
      step.op = call_.op == TUTTI_AVERAGE ? TUTTI_SUM : call_.op;
      step.scale = call_.scale;
      step.launch.input =
          is_widened() ? std::span(converted_, route_.host_.chunk_bytes()) : call_.launch.input;
      const Segment own = segment_of(by_card_[me_], round);
      step.launch.output = {partials_ + wide_bytes(own.packed), wide_bytes(own.count)};
      for (size_t card = 0, widened = 0; card < members_.size(); ++card) {
        const Segment segment = segment_of(by_card_[card], round);
        size_t from = bytes(segment.from);
        if (is_widened()) {
          convert(stream, converted_ + widened, call_.launch.input.data() + from, segment.count,
                  true);
          from = std::exchange(widened, widened + wide_bytes(segment.count));
        }
        set_pair(step, card, {from, wide_bytes(segment.count)}, {0, wide_bytes(own.count)});
      }
      route_.kernels_.launch(stream, route_.kernels_.plan(step));
    }
    const size_t length = wide_bytes(end_of(by_card_[me_]));
    if (length != 0) runtime().copy(stream, on_host, partials_, length);
  }

  /// For the proxy. A segment's result gets the same place in `results` as it has in `partials`.
  std::function<void()> reduce_over_network(const std::byte* partials, std::byte* results) const {
    struct RailCall {
      tutti_call given;
      std::vector<size_t> counts;  // of a reduce-scatter, by host
    };
    const Pattern pattern = call_.collective().pattern;
    std::map<size_t, RailCall> calls;
    for (const Segment& segment : by_card_[me_]) {
      const size_t at = wide_bytes(segment.packed);
      const tutti_call given{
          .kind = pattern == Pattern::reduce_scatter ? TUTTI_REDUCE_SCATTER_V : call_.kind,
          .dtype = wide_,
          .op = call_.op == TUTTI_SCALED_SUM ? TUTTI_SUM : call_.op,
          .root = pattern == Pattern::reduce ? hosts_.of(call_.peer) : 0,
          .in = partials + at,
          .out = results + at,
          .count = segment.count};
      RailCall& call =
          calls.try_emplace(segment.rail, RailCall{given, std::vector<size_t>(hosts_.count())})
              .first->second;
      if (pattern != Pattern::reduce_scatter) continue;
      call.counts[hosts_.of(segment.receiver)] = segment.count;
      if (is_for_this_host(segment)) call.given.out = results + at;
    }
    // All ranks take their rails in ascending order, so none waits for another in a circle.
    return [&route = route_, calls = std::move(calls), forced = route_.communicator_.forced()] {
      for (const auto& [rail, call] : calls) {
        tutti_call given = call.given;
        given.send_counts = call.counts.data();
        route.run_on_rail(rail, given, forced);
      }
    };
  }

  void hand_round(Stream stream, const std::byte* results) const {
    std::vector<std::vector<Segment>> finished = by_card_;
    for (std::vector<Segment>& segments : finished) {
      std::erase_if(segments, [&](const Segment& segment) { return !is_for_this_host(segment); });
    }
    for (size_t round = 0; round < rounds_of(finished); ++round) {
      const Segment own = segment_of(finished[me_], round);
      if (own.count != 0) {
        runtime().copy(stream, partials_, results + wide_bytes(own.packed), wide_bytes(own.count));
      }
      if (is_widened()) convert(stream, converted_, partials_, own.count, false);
      Call step = step_within_host(TUTTI_ALL_TO_ALL_V, call_.dtype);
      step.launch.input = {is_widened() ? converted_ : partials_, bytes(own.count)};
      step.launch.output = call_.launch.output;
      const auto bytes_for = [&](const Segment& segment, size_t card) {
        const bool wanted = segment.receiver == kEveryRank || segment.receiver == members_[card];
        return wanted ? bytes(segment.count) : 0;
      };
      for (size_t card = 0; card < members_.size(); ++card) {
        const Segment segment = segment_of(finished[card], round);
        set_pair(step, card, {0, bytes_for(own, card)},
                 {bytes(segment.to), bytes_for(segment, me_)});
      }
      route_.kernels_.launch(stream, route_.kernels_.plan(step));
    }
  }

 private:
  struct Block {
    size_t at;
    size_t bytes;
  };

  /// In ascending order of rails, and within a rail in that of the hosts.
  std::vector<Segment> cut(size_t at, size_t step) const {
    const int size = route_.communicator_.size();
    const size_t rails = route_.rails_.size();
    const auto clip = [](size_t whole, size_t start, size_t most) {
      return std::min(most, whole - std::min(whole, start));
    };
    std::vector<Segment> segments;
    for (size_t rail = 0; rail < rails; ++rail) {
      if (call_.collective().pattern != Pattern::reduce_scatter) {
        const size_t count = clip(call_.count, at, step);
        const size_t width = round_up((count + rails - 1) / rails, kCacheLine);
        const size_t start = at + rail * width;
        segments.push_back({rail, start, start, clip(count, rail * width, width),
                            call_.collective().rooted() ? call_.peer : kEveryRank});
        continue;
      }
      // A rank's block travels on its own rail, and so ends on its own card.
      for (int host = 0; host < hosts_.count(); ++host) {
        if (rail >= hosts_.ranks(host).size()) continue;
        const int rank = hosts_.ranks(host)[rail];
        const auto entry = [&](Table table) { return call_.entry(table, rank, size) / bytes(1); };
        const bool uneven = call_.collective().uneven;
        const size_t start = uneven ? entry(Table::send_offset) : rank * call_.count;
        const size_t count = uneven ? entry(Table::send_bytes) : call_.count;
        segments.push_back({rail, start + at, at, clip(count, at, step), rank});
      }
    }
    return segments;
  }

  static size_t end_of(const std::vector<Segment>& segments) {
    return segments.empty() ? 0 : segments.back().packed + segments.back().count;
  }
  /// A kernel takes one segment of each card.
  static size_t rounds_of(const std::vector<std::vector<Segment>>& by_card) {
    return std::ranges::max_element(by_card, {}, &std::vector<Segment>::size)->size();
  }
  static Segment segment_of(const std::vector<Segment>& segments, size_t round) {
    return round < segments.size() ? segments[round] : Segment{};
  }

  size_t bytes(size_t count) const { return count * kDtypes[call_.dtype].size; }
  size_t wide_bytes(size_t count) const { return count * kDtypes[wide_].size; }
  bool is_widened() const { return wide_ != call_.dtype; }
  bool is_for_this_host(const Segment& segment) const {
    return segment.receiver == kEveryRank || hosts_.of(segment.receiver) == hosts_.of(members_[0]);
  }

  void convert(Stream stream, std::byte* to, const std::byte* from, size_t count,
               bool widens) const {
    route_.kernels_.launch_conversion(stream,
                                      {from, to, count, static_cast<uint8_t>(call_.dtype), widens});
  }

  Call step_within_host(tutti_call_kind kind, tutti_dtype dtype) const {
    Call step(kind);
    step.dtype = dtype;
    step.tables = std::make_unique<uint64_t[]>(program::kTableCount * members_.size());
    return step;
  }

  void set_pair(Call& step, size_t card, Block sent, Block received) const {
    const auto entry = [&](Table table) -> uint64_t& {
      return step.entry(table, static_cast<int>(card), static_cast<int>(members_.size()));
    };
    entry(Table::send_offset) = sent.at;
    entry(Table::send_bytes) = sent.bytes;
    entry(Table::recv_offset) = received.at;
    entry(Table::recv_bytes) = received.bytes;
    step.launch.bytes = std::max({step.launch.bytes, sent.bytes, received.bytes});
  }

  const HierarchicalRoute& route_;
  const Call& call_;
  const Hosts& hosts_;
  const std::vector<int>& members_;
  size_t me_;  // among them
  tutti_dtype wide_;
  std::byte* partials_;
  std::byte* converted_;
  std::vector<std::vector<Segment>> by_card_;
};

HierarchicalRoute::Rails HierarchicalRoute::make_rails(Communicator& communicator) {
  const Hosts& hosts = communicator.hosts();
  Rails rails(hosts.largest());
  for (size_t rail = 0; rail < rails.size(); ++rail) {
    const std::vector<int> ranks = ranks_of_rail(hosts, rail);
    if (ranks[hosts.of(communicator.rank())] == communicator.rank()) {
      rails[rail] = communicator.subgroup(ranks);
    }
  }
  return rails;
}

HierarchicalRoute::HierarchicalRoute(Communicator& communicator, Rails rails, KernelRoute& kernels,
                                     HostRoute& host, Watcher& watcher)
    : communicator_(communicator),
      rails_(std::move(rails)),
      kernels_(kernels),
      host_(host),
      watcher_(watcher) {}

// An integer average is exact, so a host's result would not fit the call's type.
bool HierarchicalRoute::serves(const Call& call) const {
  return call.collective().reduces() && (call.op != TUTTI_AVERAGE || is_float(call.dtype)) &&
         Planner::program_for(call, communicator_.forced(), false) == nullptr;
}

// No rail meets every rank, so all ranks first compare their calls.
void HierarchicalRoute::enqueue(const Queue& queue, const Call& call) {
  const size_t count = call.launch.bytes / kDtypes[call.dtype].size;
  const size_t step = Reduction::step_of(*this, call);
  const size_t room = host_.chunk_bytes();
  host_.enqueue_chunks(queue,
                       {.count = (count + step - 1) / step,
                        .slot_bytes = 2 * room,
                        .agreement = host_.agreement(call, nullptr),
                        .begin =
                            [&](size_t index, std::byte* slot) {
                              const Reduction reduction(*this, call, index);
                              reduction.reduce_on_cards(queue.stream, slot);
                              return reduction.reduce_over_network(slot, slot + room);
                            },
                        .end =
                            [&](size_t index, std::byte* slot) {
                              Reduction(*this, call, index).hand_round(queue.stream, slot + room);
                            }});
}

void HierarchicalRoute::run_on_rail(size_t rail, const tutti_call& given, Algorithm forced) const {
  // A kernel that has given up lets its stream go on. What it has left must not reach a peer.
  watcher_.poll();
  if (const auto failure = communicator_.fabric().host().failure()) throw Error(*failure);
  Communicator& ranks = *rails_[rail];
  try {
    Call call = ranks.check(given);
    call.program = nullptr;  // one from TUTTI_PROGRAMS might change the bits
    call.terms = communicator_.size();
    ranks.force(forced);
    ranks.run(call);
  } catch (const Error& caught) {
    const Error error = ranks.fabric().host().failure().value_or(caught);
    const std::vector<int>& members = ranks.parent_ranks();
    HealthCheck(communicator_.fabric(), communicator_.timeout())
        .check_present(error.status() == TUTTI_ERROR_PEER_LOST ? members : std::vector<int>());
    const bool blames = error.culprit() >= 0 && error.culprit() < ranks.size();
    throw Error(error.status(),
                fmt::format("among ranks {}, which the rest of this numbers from 0: {}",
                            fmt::join(members, ", "), error.what()),
                blames ? members[error.culprit()] : -1);
  }
}

}  // namespace tutti::cuda
