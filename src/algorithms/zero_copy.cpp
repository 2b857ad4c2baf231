// Zero-copy: all buffers are mapped, so each rank does an equal share of the work straight from
// its peers' inputs to where the results belong. Cost: agreement, one pass, one signal.

#include "algorithms/blocks.hpp"
#include "algorithms/catalog.hpp"

namespace tutti {
namespace {

// All ranks want the same bytes, or only the root wants any: each rank takes a slice.
void share_one_block(Builder& p, const Collective& collective) {
  const Range mine = Slices(p.bytes(), p.size())[p.rank()];
  p.for_chunks(mine.bytes, p.slot_bytes(), [&](Value done, Value bytes) {
    const Value at = mine.at + done;
    const auto inputs = in_rank_order(p, [&](int rank) { return Builder::input(rank) + at; });
    const auto outputs = in_rank_order(p, [&](int rank) { return Builder::output(rank) + at; });
    if (collective.pattern == Pattern::all_reduce) {
      p.reduce(outputs, inputs, bytes);
    } else if (collective.pattern == Pattern::reduce) {
      p.reduce({Builder::output(p.root()) + at}, inputs, bytes);
    } else {
      for (const Place& output : outputs) p.copy(output, Builder::input(p.root()) + at, bytes);
    }
  });
}

// There is a block per rank, and each rank moves its own.
void move_own_block(Builder& p, const Collective& collective) {
  const int me = p.rank();
  const Blocks blocks(p, collective);
  p.for_chunks(p.bytes(), p.slot_bytes(), [&](Value at, Value bytes) {
    const auto source = [&](int rank) { return blocks.kept_by(rank) + at; };
    if (collective.pattern == Pattern::gather) {
      p.copy(Builder::output(p.root()) + (p.bytes() * me + at), p.input() + at, bytes);
    } else if (collective.pattern == Pattern::scatter) {
      p.copy(p.output() + at, Builder::input(p.root()) + (p.bytes() * me + at), bytes);
    } else if (collective.pattern == Pattern::reduce_scatter) {
      p.reduce({p.output() + at}, in_rank_order(p, source), blocks.received_bytes(me, {at, bytes}));
    } else {
      for (int step = 0; step < p.size(); ++step) {
        const int rank = (me + step) % p.size();
        p.copy(blocks.received_from(rank) + at, source(rank),
               blocks.received_bytes(rank, {at, bytes}));
      }
    }
  });
}

}  // namespace

void record_zero_copy(Builder& p, const Collective& collective) {
  p.agree();
  if (collective.in.extent == Extent::one_block && collective.out.extent == Extent::one_block) {
    share_one_block(p, collective);
  } else {
    move_own_block(p, collective);
  }
  // The caller may have its buffers back once no peer is using them. One-shot leaves this counter
  // alone, so it can follow in the same call if a read was refused.
  constexpr unsigned kDone = program::kCounters - 1;
  p.signal(kDone);
  p.wait_all(kDone, 1);
}

}  // namespace tutti
