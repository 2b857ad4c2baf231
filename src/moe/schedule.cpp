// A combine is a dispatch backwards, so both lay a chunk out alike. A rank's slot holds:
//
//   - a box for each rank of another host whose relay it is, with that rank's tokens for this host;
//   - loose rows: in a dispatch its tokens for this host, and in a combine its sums of its own
//   rows;
//   - a box for each other host, with its own tokens that are wanted there.
//
// A box is one transfer. Every rank works out the same chunks, and how its neighbours fill theirs.

#include "moe/schedule.hpp"

#include <utility>

#include "base/error.hpp"
#include "kernels/combine.hpp"
#include "kernels/convert.hpp"

namespace tutti::moe {
namespace {

// The link idles while the first chunk is staged and the last is delivered, so chunks are kept
// short.
constexpr size_t kNetworkSlotBytes = 512 * kKiB;

// A part of the table: its length, and then its entries.
class MoveList {
 public:
  void add(std::initializer_list<uint64_t> entry) {
    ++length_;
    words_.insert(words_.end(), entry);
  }
  /// Begins an entry that ends with a list of its own.
  void add_sum(uint64_t to) {
    add({to, 0});
    inner_length_at_ = words_.size() - 1;
  }
  void add_term(uint64_t first, uint64_t second) {
    ++words_[inner_length_at_];
    words_.insert(words_.end(), {first, second});
  }
  /// Leaves it empty.
  void move_to(std::vector<uint64_t>& table) {
    table.push_back(std::exchange(length_, 0));
    table.insert(table.end(), words_.begin(), words_.end());
    words_.clear();
  }

 private:
  std::vector<uint64_t> words_;
  uint64_t length_ = 0;
  size_t inner_length_at_ = 0;
};

struct Sizes {
  Sizes(const Shape& shape, const Routing& routing, size_t stage_bytes)
      : pipeline(routing.hosts().count() > 1) {
    const RowTypes types = form_of(shape, routing).types;
    element = row_bytes(types.element, shape.hidden);
    staged = row_bytes(types.staged, shape.hidden);
    sent = row_bytes(types.sent, shape.hidden);
    const size_t sum = round_up(row_bytes(TUTTI_FLOAT32, shape.hidden), kCacheLine);
    accumulator_at = stage_bytes - std::min(sum, stage_bytes);
    slot = round_down(accumulator_at / pipeline.slots, kCacheLine);
    token = staged + sent * std::min<size_t>(routing.choices().top_k, routing.hosts().count() - 1);
    // The loose rows start on a cache line.
    room = slot - std::min(slot, kCacheLine);
    if (routing.hosts().count() > 1) room = std::min(room, std::max(kNetworkSlotBytes, token));
  }

  RoutedPipeline pipeline;
  size_t element;  // of a row, in each of its types
  size_t staged;
  size_t sent;
  size_t accumulator_at;
  size_t slot;
  size_t room;   // for rows in a slot
  size_t token;  // the most that one token takes of any rank's slot
};

class Scheduler {
  using Token = Routing::Token;
  using Tokens = std::span<const Token>;
  using Targets = std::span<const int>;

 public:
  Scheduler(const Shape& shape, const Routing& routing, size_t stage_bytes)
      : shape_(shape), routing_(routing), sizes_(shape, routing, stage_bytes) {
    size_t position = 0;
    for (int host = 0; host < hosts_.count(); ++host) {
      for (const int rank : hosts_.ranks(host)) ranks_[rank].position = position++;
    }
  }

  std::vector<uint64_t> run() {
    const size_t weights = shape_.weighted ? routing_.choices().experts.size() : 0;
    std::vector<uint64_t> moves;
    moves.reserve(kKiB);
    moves.resize(kWeightsWord + (weights + 1) / 2);
    moves[0] = moves.size();
    moves[kOneWord] = program::kWeightOfOne;
    moves.insert(moves.end(), {shape_.hidden, sizes_.accumulator_at});
    list_zeros().move_to(moves);

    const size_t steps_at = moves.size();
    moves.push_back(0);
    // Even with no tokens there is a chunk, since its transfers tell each host of the others.
    Tokens left = routing_.tokens();
    size_t step = 0;
    for (size_t chunks = 1; step < chunks + sizes_.pipeline.lag; ++step) {
      if (step < chunks) left = left.subspan(list_chunk(left, step));
      if (!left.empty()) ++chunks;
      append_step(moves, step);
    }
    moves[steps_at] = step;
    return moves;
  }

 private:
  static constexpr size_t kOneWord = 1;

  /// A stretch of a slot. It is measured, then placed, and then handed out row by row.
  struct Area {
    size_t bytes = 0;
    size_t next = 0;

    size_t take(size_t row) { return std::exchange(next, next + row); }
  };

  struct Rank {
    size_t position = 0;  // when the ranks are counted host by host
    size_t used = 0;      // of its slot
    Area loose;
    Area relayed;  // its box on this host, if it is on another
  };

  struct Lists {
    MoveList stage;
    MoveList relay;
    MoveList sends;
    MoveList receives;
    MoveList deliver;
  };

  /// Hosts of equal size pair their j-th ranks, as the other collectives do.
  int relay_of(int source, int host) const {
    const std::vector<int>& ranks = hosts_.ranks(host);
    return ranks[ranks_[source].position % ranks.size()];
  }

  /// Calls use(host, its targets) for each host that wants the token.
  void for_hosts(const Token& token, const auto& use) const {
    for (Targets left = token.targets; !left.empty();) {
      const int host = hosts_.of(left.front());
      const auto end =
          std::ranges::find_if(left, [&](int rank) { return hosts_.of(rank) != host; });
      use(host, Targets(left.begin(), end));
      left = {end, left.end()};
    }
  }

  // Padding, and the sums of tokens that chose no expert.
  MoveList list_zeros() const {
    MoveList zeros;
    const tutti_routing_info& info = routing_.info();
    for (int expert = 0; dispatches_ && !routing_.is_flat() && expert < info.local_experts;
         ++expert) {
      const size_t from = info.expert_offsets[expert] + info.expert_counts[expert];
      const size_t end =
          expert + 1 < info.local_experts ? info.expert_offsets[expert + 1] : info.rows;
      if (from != end) zeros.add({from * sizes_.element, (end - from) * sizes_.element});
    }
    for (const Token& token : dispatches_ ? Tokens() : routing_.tokens()) {
      if (token.source == me_ && token.targets.empty()) zeros.add({own_row(token), sizes_.element});
    }
    return zeros;
  }

  size_t own_row(const Token& token) const { return token.index * sizes_.element; }

  // Returns how many of the tokens it has taken.
  size_t list_chunk(Tokens left, size_t chunk) {
    Lists& lists = lists_[chunk % lists_.size()];
    const Tokens tokens = left.first(measure(left));
    place_areas(chunk, lists);
    for (const Token& token : tokens)
      dispatches_ ? list_dispatch(token, lists) : list_combine(token, lists);
    return tokens.size();
  }

  // A chunk ends once some rank's slot might not hold another token.
  size_t measure(Tokens left) {
    for (Rank& rank : ranks_) rank = {rank.position};
    std::ranges::fill(boxes_, Area());
    bool is_full = false;
    const auto use = [&](int rank, size_t bytes) {
      is_full |= (ranks_[rank].used += bytes) + sizes_.token > sizes_.room;
    };
    const auto add_loose = [&](int rank) {
      use(rank, sizes_.staged);
      ranks_[rank].loose.bytes += sizes_.staged;
    };
    size_t count = 0;
    for (; count < left.size() && !is_full; ++count) {
      const int source = left[count].source;
      for_hosts(left[count], [&](int host, Targets targets) {
        if (!dispatches_) std::ranges::for_each(targets, add_loose);
        if (dispatches_ && host == hosts_.of(source)) add_loose(source);
        if (host == hosts_.of(source)) return;
        use(source, sizes_.sent);
        use(relay_of(source, host), sizes_.sent);
        if (host == home_) ranks_[source].relayed.bytes += sizes_.sent;
        if (source == me_) boxes_[host].bytes += sizes_.sent;
      });
    }
    return count;
  }

  void place_areas(size_t chunk, Lists& lists) {
    const auto place_box = [&](Area& box, size_t& at, int peer, MoveList* transfers) {
      box.next = std::exchange(at, at + box.bytes);
      if (transfers == nullptr || (box.bytes == 0 && chunk != 0)) return;
      transfers->add({static_cast<uint64_t>(peer), box.next, box.bytes});
    };
    const std::vector<int>& neighbours = hosts_.ranks(home_);
    for (const int rank : neighbours)
      ranks_[rank].loose.next = chunk % sizes_.pipeline.slots * sizes_.slot;
    for (int source = 0; source < std::ssize(ranks_); ++source) {
      if (hosts_.of(source) == home_) continue;
      const int relay = relay_of(source, home_);
      MoveList& transfers = dispatches_ ? lists.receives : lists.sends;
      place_box(ranks_[source].relayed, ranks_[relay].loose.next, source,
                relay == me_ ? &transfers : nullptr);
    }
    for (const int rank : neighbours)
      ranks_[rank].loose.next = round_up(ranks_[rank].loose.next, kCacheLine);
    size_t at = ranks_[me_].loose.next + ranks_[me_].loose.bytes;
    for (int host = 0; host < hosts_.count(); ++host) {
      if (host == home_) continue;
      place_box(boxes_[host], at, relay_of(me_, host),
                dispatches_ ? &lists.sends : &lists.receives);
    }
  }

  void list_dispatch(const Token& token, Lists& lists) {
    const int source = token.source;
    for_hosts(token, [&](int host, Targets) {
      if (host != home_) {
        if (source == me_) lists.stage.add({boxes_[host].take(sizes_.sent), own_row(token)});
        return;
      }
      const bool is_near = hosts_.of(source) == home_;
      const auto holder = static_cast<uint64_t>(is_near ? source : relay_of(source, home_));
      const size_t at = is_near ? ranks_[source].loose.take(sizes_.staged)
                                : ranks_[source].relayed.take(sizes_.sent);
      if (source == me_) lists.stage.add({at, own_row(token)});
      routing_.for_own_rows(token, [&](size_t row, size_t) {
        lists.deliver.add({row * sizes_.element, holder, at});
      });
    });
  }

  void list_combine(const Token& token, Lists& lists) {
    const int source = token.source;
    if (source == me_ && !token.targets.empty()) lists.deliver.add_sum(own_row(token));
    for_hosts(token, [&](int host, Targets targets) {
      if (host != home_) return;
      const bool relays = hosts_.of(source) != home_ && relay_of(source, home_) == me_;
      if (relays) lists.relay.add_sum(ranks_[source].relayed.take(sizes_.sent));
      for (const int target : targets) {
        const size_t at = ranks_[target].loose.take(sizes_.staged);
        if (target == me_) list_own_sum(token, at, lists.stage);
        if (relays || source == me_) (relays ? lists.relay : lists.deliver).add_term(target, at);
      }
    });
    if (source != me_) return;
    for_hosts(token, [&](int host, Targets) {
      if (host != home_) lists.deliver.add_term(kReceived, boxes_[host].take(sizes_.sent));
    });
  }

  void list_own_sum(const Token& token, size_t at, MoveList& stage) const {
    if (!routing_.is_flat()) stage.add_sum(at);
    routing_.for_own_rows(token, [&](size_t row, size_t choice) {
      if (routing_.is_flat()) return stage.add({at, row * sizes_.element});
      stage.add_term(row * sizes_.element,
                     shape_.weighted ? 2 * kWeightsWord + choice : 2 * kOneWord);
    });
  }

  // A list is empty once it has been appended, as the steps that fill and drain the pipeline need.
  void append_step(std::vector<uint64_t>& moves, size_t step) {
    const auto behind = [&](size_t lag) -> Lists& {
      return lists_[(step + lists_.size() - lag) % lists_.size()];
    };
    behind(0).stage.move_to(moves);
    if (hosts_.count() > 1) {
      Lists& crossing = behind(dispatches_ ? 0 : 1);
      if (!dispatches_) crossing.relay.move_to(moves);
      crossing.sends.move_to(moves);
      crossing.receives.move_to(moves);
    }
    behind(sizes_.pipeline.lag).deliver.move_to(moves);
  }

  const Shape& shape_;
  const Routing& routing_;
  const Sizes sizes_;
  const Hosts& hosts_ = routing_.hosts();
  const int me_ = routing_.rank();
  const int home_ = hosts_.of(me_);
  const bool dispatches_ = shape_.kind == TUTTI_DISPATCH;
  std::vector<Rank> ranks_ = std::vector<Rank>(hosts_.by_rank().size());
  std::vector<Area> boxes_ = std::vector<Area>(hosts_.count());  // this rank's own, by host
  std::array<Lists, RoutedPipeline(true).lag + 1> lists_;        // of the chunks under way
};

}  // namespace

RoutedForm form_of(const Shape& shape, const Routing& routing) {
  const tutti_dtype dtype = shape.dtype;
  const bool sums_rows = shape.kind == TUTTI_COMBINE && !routing.is_flat();
  // A host's sum is kept as those of the other reductions are.
  const bool sends_floats =
      shape.kind == TUTTI_COMBINE && growth_of(program::Precision::host, dtype, TUTTI_SUM) != 1;
  return {shape.kind,
          {dtype, shape.format.value_or(sums_rows ? TUTTI_FLOAT32 : dtype),
           shape.format.value_or(sends_floats ? TUTTI_FLOAT32 : dtype)},
          sums_rows};
}

BufferBytes buffer_bytes(const Shape& shape, const Routing& routing) {
  const size_t row = row_bytes(shape.dtype, shape.hidden);
  const size_t tokens = routing.own_tokens() * row;
  const size_t rows = routing.info().rows * row;
  return shape.kind == TUTTI_DISPATCH ? BufferBytes{tokens, rows} : BufferBytes{rows, tokens};
}

void check_rows_fit(const Shape& shape, const Routing& routing, size_t stage_bytes) {
  if (shape.hidden <= stage_bytes) {
    const Sizes sizes(shape, routing, stage_bytes);
    if (sizes.token <= sizes.room) return;
  }
  fail(TUTTI_ERROR_UNSUPPORTED,
       "rows of {} elements are too long for the staging memory. Move them in parts, or raise "
       "max_staging_bytes if you have set it.",
       shape.hidden);
}

std::vector<uint64_t> schedule(const Shape& shape, const Routing& routing, size_t stage_bytes) {
  return Scheduler(shape, routing, stage_bytes).run();
}

}  // namespace tutti::moe
