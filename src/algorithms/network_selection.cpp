// The selection between hosts. Each algorithm is eligible for some sizes, and among those that are,
// the one with the least time in the cost model serves.

#include <cmath>
#include <set>

#include "algorithms/cost_model.hpp"
#include "algorithms/lockstep.hpp"
#include "algorithms/selection.hpp"

namespace tutti {
namespace {

// Beyond this, every time is as good as proportional to the size.
constexpr size_t kLongestModelled = size_t{1} << 32;

constexpr size_t kDoublingSlotBytes = 256 * kKiB;
constexpr size_t kHalvingSlotBytes = 8 * kMiB;

struct Candidate {
  Choice choice;
  size_t least_bytes;
  size_t most_bytes;
  double (*time)(const ModelledCall&);
};

// A slot is cut into a transfer per rank, and those should not get too short.
size_t direct_slot_bytes(const Collective& collective, const Hosts& hosts) {
  const size_t ranks = hosts.by_rank().size();
  const size_t usual = ranks < 32 ? 512 * kKiB : ranks < 128 ? kMiB : 4 * kMiB;
  if (collective.pattern != Pattern::all_reduce) return usual;
  return std::max<size_t>(usual, ample_direct_slot(collective, hosts));
}

// The longest block of a call that takes logarithmic steps whatever the model says, and so connects
// few pairs of ranks. The figures for two hosts were measured.
size_t most_small_bytes(const Collective& collective, const Hosts& hosts) {
  const size_t ranks = hosts.by_rank().size();
  // Between two hosts, doubling moves no more of these than it must.
  const bool is_lean = hosts.count() == 2 && (collective.pattern == Pattern::all_reduce ||
                                              collective.pattern == Pattern::broadcast ||
                                              collective.pattern == Pattern::all_gather);
  const size_t held = !is_lean ? 32 * kKiB : ranks == 2 ? 256 * kKiB : 64 * kKiB;
  return held / doubling_cells(collective, ranks);
}

// The sizes at which every transfer of a direct all-reduce is long. A call of k pieces needs k
// times the least piece, and the sizes for k and for k + 1 adjoin only once k is large enough. Of
// the ranges before that, the first few are worth having.
void add_long_calls(Choice direct, const Hosts& hosts, std::vector<Candidate>& candidates) {
  constexpr size_t kMostRanges = 4;
  const size_t least = kLongTransferBytes * hosts.count();
  const size_t most = direct_piece_bytes(kCollectives[TUTTI_ALL_REDUCE], hosts, direct.slot_bytes);
  if (most <= least) return;
  const size_t adjoining = count_pieces(least, most - least);
  for (size_t pieces = 1; pieces < std::min(adjoining, kMostRanges); ++pieces) {
    candidates.push_back({direct, pieces * least, pieces * most, direct_time});
  }
  candidates.push_back({direct, adjoining * least, SIZE_MAX, direct_time});
}

}  // namespace

void Selection::add_network_rules(tutti_call_kind kind, const Hosts& hosts) {
  const Collective& collective = kCollectives[kind];
  RuleList& rules = rules_[kind].built_in_staged;
  const Choice doubling = fit(Algorithm::doubling, kDoublingSlotBytes);
  const Choice halving = fit(Algorithm::halving, kHalvingSlotBytes);
  const Choice direct = fit(Algorithm::direct, direct_slot_bytes(collective, hosts));
  const Choice bruck = fit(Algorithm::bruck, direct.slot_bytes);
  if (collective.pattern == Pattern::barrier) return rules.push_back({SIZE_MAX, doubling});
  // The ranks do not know the size of an uneven call. Bruck's algorithm decides block by block.
  if (collective.uneven) {
    return rules.push_back({SIZE_MAX, serves(group_, kind, bruck) ? bruck : direct});
  }

  std::vector<Candidate> candidates;
  size_t least_direct = 0;
  if (serves(group_, kind, doubling)) {
    const size_t small = most_small_bytes(collective, hosts);
    const size_t one_chunk = doubling.slot_bytes / doubling_cells(collective, group_.ranks);
    const size_t most = group_.hosts == 2 ? small : std::max(small, one_chunk);
    candidates.push_back({doubling, 0, most, doubling_time});
    least_direct = small + 1;
  }
  if (serves(group_, kind, bruck)) {
    const size_t most = most_relayed_bytes(hosts, bruck.slot_bytes);
    candidates.push_back({bruck, 0, most, bruck_time});
    if (group_.hosts > 2)
      least_direct = std::max(least_direct, std::min(most, kAlwaysRelayedBytes) + 1);
  }
  // Between two hosts there is nothing to halve.
  const bool halves = serves(group_, kind, halving) && group_.hosts > 2;
  if (halves) candidates.push_back({halving, 0, SIZE_MAX, halving_time});
  // With too little staging memory, halving has no long transfers either.
  if (halves && kind == TUTTI_ALL_REDUCE && halving.slot_bytes >= 4 * kLongTransferBytes) {
    add_long_calls(direct, hosts, candidates);
  } else {
    candidates.push_back({direct, least_direct, SIZE_MAX, direct_time});
  }

  // The choice may change only after these sizes.
  std::set<size_t> edges = {SIZE_MAX};
  for (size_t bytes = kCacheLine; bytes < kLongestModelled; bytes *= 2) edges.insert(bytes);
  for (const Candidate& candidate : candidates) {
    edges.insert({candidate.least_bytes - 1, candidate.most_bytes});
  }
  for (const size_t edge : edges) {
    const size_t bytes = std::clamp<size_t>(edge, 1, kLongestModelled);
    const auto time_of = [&](const Candidate& candidate) {
      if (edge < candidate.least_bytes || edge > candidate.most_bytes) return HUGE_VAL;
      return candidate.time({collective, hosts, bytes, candidate.choice.slot_bytes});
    };
    const Choice best = std::ranges::min(candidates, {}, time_of).choice;
    if (!rules.empty() && rules.back().choice == best) rules.pop_back();
    rules.push_back({edge, best});
  }
}

}  // namespace tutti
