// One-shot and two-shot as GPUs run them. To read another card's memory takes a round trip, but a
// write is only posted. So a rank writes into its peers' staging, and reads only its own.
// Cost: one signal for each chunk, and with two-shot one more for the call.

#include "algorithms/blocks.hpp"
#include "algorithms/catalog.hpp"

namespace tutti {
namespace {

/// The same range of every block, and its number in the call.
struct PushedChunk : Range {
  Value index;
};
using PushPhase = std::function<void(const PushedChunk&)>;

// Each phase runs one chunk behind the phase before it, and one signal ends a step. The first phase
// needs no peer, so the next chunk moves while the last step's signals are awaited.
void run_steps(Builder& p, Value chunk_bytes, const std::vector<PushPhase>& phases) {
  constexpr unsigned kStepDone = 0;
  const auto all_at_once = [&] {
    for (size_t phase = 0; phase < phases.size(); ++phase) {
      if (phase > 0) p.signal(kStepDone);
      if (phase > 0) p.wait_all(kStepDone, phase);
      phases[phase]({{0, p.bytes()}, 0});
    }
  };
  p.when(p.bytes() <= chunk_bytes, all_at_once, [&] {
    const Value chunks = (p.bytes() - 1) / chunk_bytes + 1;
    const Value steps = chunks + (phases.size() - 1);
    p.repeat(steps, [&](Value step) {
      for (size_t phase = 0; phase < phases.size(); ++phase) {
        if (phase == 1) p.when(step > 0, [&] { p.wait_all(kStepDone, step); });
        const Value index = step - phase;  // wraps, and so fails the test, while the steps fill
        p.when(index < chunks, [&] {
          const Value at = index * chunk_bytes;
          phases[phase]({{at, min(chunk_bytes, p.bytes() - at)}, index});
        });
      }
      p.when(step + 1 < steps, [&] { p.signal(kStepDone); });
    });
  });
}

/// Where a first phase leaves its chunk: a ring of slots, each with a cell for every sender. That
/// phase knows only that the peers have ended the step before the last, so the ring has three.
class Cells {
 public:
  explicit Cells(Builder& p) : p_(p), bytes_(p.slot_bytes() / p.size() & ~(kCacheLine - 1)) {}

  Value bytes() const { return bytes_; }
  Value slot_of(const PushedChunk& chunk) const {
    return chunk.index % kPushedOneShotSlots * p_.slot_bytes();
  }
  /// The cell in which `sender` leaves something, as an offset in any rank's staging.
  Value offset(Value slot, Value sender) const { return slot + bytes_ * sender; }

 private:
  Builder& p_;
  Value bytes_;
};

}  // namespace

void record_pushed_one_shot(Builder& p, const Collective& collective) {
  // Agreement is a barrier already, and every program ends with it.
  if (collective.pattern == Pattern::barrier) return;
  const int me = p.rank();
  const Blocks blocks(p, collective);
  const Cells cells(p);

  const PushPhase push = [&](const PushedChunk& chunk) {
    const Value cell = cells.offset(cells.slot_of(chunk), me);
    const auto push_to = [&](Value rank) {
      p.copy({program::Space::stage, rank, cell}, blocks.sent_to(rank) + chunk.at,
             blocks.sent_bytes(rank, chunk));
    };
    if (collective.out.root_only) return p.when(p.root() != me, [&] { push_to(p.root()); });
    where_used(p, collective.in, [&] { std::ranges::for_each(p.peers(), push_to); });
  };

  const PushPhase take = [&](const PushedChunk& chunk) {
    const Value slot = cells.slot_of(chunk);
    const auto pushed_by = [&](Value rank) {
      return Place{program::Space::stage, me, cells.offset(slot, rank)};
    };
    const auto source = [&](int rank) {
      return rank == me ? blocks.sent_to(me) + chunk.at : pushed_by(rank);
    };
    where_used(p, collective.out, [&] {
      if (collective.reduces()) {
        p.reduce({p.output() + chunk.at}, in_rank_order(p, source),
                 blocks.received_bytes(me, chunk));
      } else if (collective.in.root_only) {
        const Place to = p.output() + chunk.at;
        p.when(
            p.root() == me, [&] { p.copy(to, source(me), chunk.bytes); },
            [&] { p.copy(to, pushed_by(p.root()), chunk.bytes); });
      } else {
        for (int rank = 0; rank < p.size(); ++rank) {
          p.copy(blocks.received_from(rank) + chunk.at, source(rank),
                 blocks.received_bytes(rank, chunk));
        }
      }
    });
  };

  run_steps(p, cells.bytes(), {push, take});
}

// Of each chunk, every rank is sent one slice by all, reduces it, and sends the result to all.
void record_pushed_two_shot(Builder& p, const Collective& collective) {
  const int me = p.rank();
  const Cells cells(p);
  // Results are written after a wait, which shows one more step, so their ring is a slot shorter.
  const auto results_of = [&](const PushedChunk& chunk) {
    constexpr size_t kResultSlots = kPushedTwoShotSlots - kPushedOneShotSlots;
    return (chunk.index % kResultSlots + kPushedOneShotSlots) * p.slot_bytes();
  };

  const PushPhase scatter = [&](const PushedChunk& chunk) {
    const Slices slices(chunk.bytes, p.size());
    const Value cell = cells.offset(cells.slot_of(chunk), me);
    for (const int rank : p.peers()) {
      const Range slice = slices[rank];
      p.copy({program::Space::stage, rank, cell}, p.input() + (chunk.at + slice.at), slice.bytes);
    }
  };

  const PushPhase reduce = [&](const PushedChunk& chunk) {
    const Range mine = Slices(chunk.bytes, p.size())[me];
    const Value slot = cells.slot_of(chunk);
    const auto parts = in_rank_order(p, [&](int rank) {
      return rank == me ? p.input() + (chunk.at + mine.at)
                        : Place{program::Space::stage, me, cells.offset(slot, rank)};
    });
    const Value at = results_of(chunk) + mine.at;
    const auto result_for = [&](Value rank) { return Place{program::Space::stage, rank, at}; };
    std::vector<Place> results{result_for(collective.out.root_only ? p.root() : Value(me))};
    if (!collective.out.root_only) {
      for (const int rank : p.peers()) results.push_back(result_for(rank));
    }
    p.reduce(results, parts, mine.bytes);
  };

  const PushPhase collect = [&](const PushedChunk& chunk) {
    where_used(p, collective.out, [&] {
      p.copy(p.output() + chunk.at, Builder::stage(me) + results_of(chunk), chunk.bytes);
    });
  };

  run_steps(p, cells.bytes() * p.size(), {scatter, reduce, collect});
}

}  // namespace tutti
