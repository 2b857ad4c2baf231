// Two-shot reduction: of each chunk, every rank reduces one slice, and then collects the others'.
// Cost: two signals, and each rank reads 2(P-1)/P of the message from its peers, where one-shot
// reads P-1 times the message.

#include "algorithms/catalog.hpp"
#include "algorithms/pipeline.hpp"

namespace tutti {

void record_two_shot(Builder& p, const Collective& collective) {
  const int me = p.rank();

  const Phase scatter = [&](const Chunk& chunk) {
    const Range mine = Slices(chunk.bytes, p.size())[me];
    const Place from = p.input() + chunk.at;
    const Value rest = mine.at + mine.bytes;
    p.copy(chunk.cell(me), from, mine.at);
    p.copy(chunk.cell(me) + rest, from + rest, chunk.bytes - rest);
  };

  // The result fills the gap that the first phase left in our slot.
  const Phase reduce = [&](const Chunk& chunk) {
    const Range mine = Slices(chunk.bytes, p.size())[me];
    const Value at = chunk.at + mine.at;
    const Place gap = chunk.cell(me) + mine.at;
    const auto parts = in_rank_order(p, [&](int rank) {
      return rank == me ? p.input() + at : Place{gap.space, rank, gap.offset};
    });
    if (collective.out.root_only) {
      p.when(
          p.root() == me, [&] { p.reduce({p.output() + at}, parts, mine.bytes); },
          [&] { p.reduce({gap}, parts, mine.bytes); });
    } else {
      p.reduce({gap, p.output() + at}, parts, mine.bytes);
    }
  };

  const Phase gather = [&](const Chunk& chunk) {
    where_used(p, collective.out, [&] {
      const Slices slices(chunk.bytes, p.size());
      for (const int rank : p.peers()) {
        const Range slice = slices[rank];
        p.copy(p.output() + (chunk.at + slice.at), chunk.cell(rank) + slice.at, slice.bytes);
      }
    });
  };

  pipeline(p, program::Space::stage, 1, {scatter, reduce, gather});
}

}  // namespace tutti
