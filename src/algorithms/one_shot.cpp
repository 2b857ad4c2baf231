// One-shot: each rank stages what it sends, and takes what it receives from its peers' staging.
// Cost: one signal, and every byte crosses between cores once per rank that wants it.
//
// "Packets" is the same algorithm staged in the header, where the first bytes share a cache line
// with the flag that announces them.

#include <algorithm>

#include "algorithms/catalog.hpp"
#include "algorithms/pipeline.hpp"

namespace tutti {

void record_one_shot(Builder& p, const Collective& collective, program::Space staging) {
  const int me = p.rank();
  const Blocks blocks(p, collective);
  const std::vector<int> team = within_reach(p);
  const auto size = static_cast<int>(team.size());
  const auto index_of = [&](int rank) {
    return static_cast<int>(std::ranges::lower_bound(team, rank) - team.begin());
  };
  // Each rank starts with the next, so that not all turn to the same one first.
  const auto after_me = [&](int steps) { return team[(index_of(me) + steps) % size]; };
  // Either each peer gets its own block, in its own cell, or all read the same one.
  const bool personal = collective.in.extent == Extent::block_per_rank;
  // The first cell shares the header's cache line, so a rank that sends to all leaves none unused.
  const bool skips_own = personal && !collective.rooted();
  const auto cell_for = [&](int rank, int owner) {
    if (!personal) return 0;
    return skips_own ? (index_of(rank) - index_of(owner) + size - 1) % size : index_of(rank);
  };

  const Phase offer = [&](const Chunk& chunk) {
    const auto stage_blocks = [&] {
      for (int step = 1; step < (personal ? size : 2); ++step) {
        const int rank = personal ? after_me(step) : me;
        p.copy(chunk.cell(me, cell_for(rank, me)), blocks.sent_to(rank) + chunk.at,
               blocks.sent_bytes(rank, chunk));
      }
    };
    if (size == 1) return;
    if (collective.out.root_only) {
      p.when(p.root() != me, stage_blocks);
    } else {
      where_used(p, collective.in, stage_blocks);
    }
  };

  // An uneven call's own block waits for the check that its two lengths agree.
  const bool keeps_early = collective.out.extent == Extent::block_per_rank && !collective.uneven;
  const Phase keep = [&](const Chunk& chunk) {
    where_used(p, collective.out, [&] {
      p.copy(blocks.received_from(me) + chunk.at, blocks.sent_to(me) + chunk.at, chunk.bytes);
    });
  };

  const Phase take = [&](const Chunk& chunk) {
    const auto source = [&](int rank) {
      return rank == me ? blocks.sent_to(me) + chunk.at : chunk.cell(rank, cell_for(me, rank));
    };
    where_used(p, collective.out, [&] {
      if (collective.reduces()) {
        p.reduce({p.output() + chunk.at}, in_rank_order(p, source),
                 blocks.received_bytes(me, chunk));
      } else if (collective.in.root_only) {
        const Place to = p.output() + chunk.at;
        p.when(
            p.root() == me, [&] { p.copy(to, source(me), chunk.bytes); },
            [&] { p.copy(to, chunk.cell(p.root(), cell_for(me, me)), chunk.bytes); });
      } else {
        for (int step = keeps_early ? 1 : 0; step < size; ++step) {
          const int rank = after_me(step);
          p.copy(blocks.received_from(rank) + chunk.at, source(rank),
                 blocks.received_bytes(rank, chunk));
        }
      }
    });
  };

  const int cells = personal ? std::max(1, skips_own ? size - 1 : size) : 1;
  if (collective.uneven && staging == program::Space::packet) {
    pipeline_from_agreement(p, cells, offer, take);
  } else if (collective.in.root_only && staging == program::Space::stage && p.hosts().empty()) {
    pipeline_from_root(p, cells, offer, take);
  } else {
    pipeline(p, staging, cells, {offer, take}, keeps_early ? keep : Phase());
  }
}

}  // namespace tutti
