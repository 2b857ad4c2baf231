#include "algorithms/selection.hpp"

#include <algorithm>
#include <bit>

#include "algorithms/blocks.hpp"
#include "algorithms/tuning.hpp"

namespace tutti {
namespace {

using Patterns = unsigned;
constexpr Patterns only(Pattern pattern) { return 1U << static_cast<unsigned>(pattern); }

constexpr Patterns kAll = ~0U;
constexpr Patterns kReductions = only(Pattern::all_reduce) | only(Pattern::reduce);
// All ranks copy both in and out, so there is nothing for small chunks to overlap.
constexpr Patterns kExchanges = only(Pattern::all_gather) | only(Pattern::all_to_all);
constexpr Patterns kFromRoot = only(Pattern::broadcast) | only(Pattern::scatter);
constexpr size_t kAny = SIZE_MAX;

struct Row {
  Patterns patterns;
  int most_ranks;
  Cores cores;
  Algorithm algorithm;
  size_t least_bytes;  // of one rank's block; for zero-copy
  size_t most_bytes;   // for the others
  size_t slot_bytes;
};

// The first row that fits serves the call. Small slots stay in cache; with too few cores each
// chunk costs a round of context switches, so there they are as large as can be.
// clang-format off
constexpr auto kTable = std::to_array<Row>({
  // collectives            ranks      cores           algorithm             from      up to      slot
  {only(Pattern::barrier),  kMaxRanks, Cores::any,     Algorithm::packets,   0,        kAny,      0},
  {kAll,                    kMaxRanks, Cores::enough,  Algorithm::zero_copy, 2 * kKiB, kAny,      64 * kKiB},
  {kAll,                    kMaxRanks, Cores::too_few, Algorithm::zero_copy, 16 * kKiB, kAny,     64 * kKiB},
  {kAll,                    kMaxRanks, Cores::any,     Algorithm::packets,   0,        1 * kKiB,  0},
  {kReductions,             2,         Cores::enough,  Algorithm::one_shot,  0,        kAny,      128 * kKiB},
  {kReductions,             kMaxRanks, Cores::enough,  Algorithm::one_shot,  0,        4 * kKiB,  32 * kKiB},
  {kReductions,             kMaxRanks, Cores::enough,  Algorithm::two_shot,  0,        kAny,      128 * kKiB},
  {kReductions,             kMaxRanks, Cores::too_few, Algorithm::one_shot,  0,        16 * kKiB, 256 * kKiB},
  {kReductions,             kMaxRanks, Cores::too_few, Algorithm::two_shot,  0,        kAny,      256 * kKiB},
  {kExchanges,              kMaxRanks, Cores::any,     Algorithm::one_shot,  0,        kAny,      256 * kKiB},
  {kFromRoot,               4,         Cores::enough,  Algorithm::one_shot,  0,        128 * kKiB, 32 * kKiB},
  {kFromRoot,               4,         Cores::enough,  Algorithm::one_shot,  0,        kAny,      64 * kKiB},
  {kAll,                    2,         Cores::enough,  Algorithm::one_shot,  0,        kAny,      64 * kKiB},
  {kAll,                    4,         Cores::enough,  Algorithm::one_shot,  0,        kAny,      32 * kKiB},
  {kAll,                    kMaxRanks, Cores::any,     Algorithm::one_shot,  0,        kAny,      256 * kKiB},
});
// clang-format on

// From so many ranks on, a few hops along the tree should cost less than reading every rank's
// header. This and the next two are reckoned from counts of cache lines, and have not been timed.
constexpr int kLeastTreeRanks = 16;
// One rank reduces a whole block from every peer only while those are so many bytes together.
constexpr size_t kMostBytesFromAll = 32 * kKiB;
// Two-shot cuts a slot into a slice for each rank, and those should not get shorter than this.
constexpr size_t kLeastSliceBytes = 4 * kKiB;

}  // namespace

GroupShape GroupShape::of(const Hosts& hosts, bool oversubscribed) {
  const Cores on_one_host = oversubscribed ? Cores::too_few : Cores::enough;
  return {hosts.count(), static_cast<int>(hosts.by_rank().size()),
          hosts.count() == 1 ? on_one_host : Cores::any};
}

bool serves(const GroupShape& group, tutti_call_kind kind, Choice choice) {
  return has_algorithm(kind, choice.algorithm) &&
         spans_hosts(choice.algorithm) == (group.hosts > 1) &&
         (choice.algorithm != Algorithm::doubling ||
          doubling_cells(kCollectives[kind], group.ranks) * kWidestElement <= choice.slot_bytes);
}

Selection::Selection(const Topology& topology, bool oversubscribed, size_t half_bytes)
    : group_(GroupShape::of(topology.hosts(), oversubscribed)), half_bytes_(half_bytes) {
  for (const tutti_call_kind kind : kCollectiveKinds) {
    // With too few cores, each hop of the tree would be a context switch.
    if (group_.cores == Cores::enough) add_tree_rules(kind, topology);
    group_.hosts == 1 ? add_host_rules(kind) : add_network_rules(kind, topology.hosts());
  }
  tune(Tuning(), 1);
}

void Selection::add_tree_rules(tutti_call_kind kind, const Topology& topology) {
  if (!has_algorithm(kind, Algorithm::tree)) return;
  RuleList& rules = rules_[kind].built_in_staged;
  const Choice small = fit(Algorithm::tree, kDefaultSlotBytes);
  const bool has_many = group_.ranks >= kLeastTreeRanks;
  if (kind != TUTTI_BROADCAST) {
    if (has_many) rules.push_back({kMostBytesFromAll / group_.ranks, small});
  } else if (has_many || topology.has_distant_neighbours()) {
    // Among few ranks, the extra hop pays only when it saves the crossing of many lines.
    if (!has_many) rules.push_back({kKiB, {Algorithm::packets, 0}});
    if (!has_many)
      rules.push_back({kDefaultSlotBytes, fit(Algorithm::one_shot, kDefaultSlotBytes)});
    rules.push_back({kTreeSlots * kDefaultSlotBytes, small});
    rules.push_back({kAny, fit(Algorithm::tree, 128 * kKiB)});
  }
}

void Selection::add_host_rules(tutti_call_kind kind) {
  const Collective& collective = kCollectives[kind];
  Rules& rules = rules_[kind];
  for (const Row& row : kTable) {
    if ((row.patterns & only(collective.pattern)) == 0 || group_.ranks > row.most_ranks ||
        (row.cores != Cores::any && row.cores != group_.cores) ||
        !has_algorithm(kind, row.algorithm)) {
      continue;
    }
    if (row.algorithm != Algorithm::zero_copy) {
      size_t most_bytes = row.most_bytes;
      // A packet holds the blocks for all peers.
      if (row.algorithm == Algorithm::packets && collective.in.extent == Extent::block_per_rank) {
        most_bytes /= group_.ranks;
      }
      size_t slot_bytes = row.slot_bytes;
      if (row.algorithm == Algorithm::two_shot) {
        slot_bytes = std::max(slot_bytes, group_.ranks * kLeastSliceBytes);
      } else if (has_algorithm(kind, Algorithm::two_shot) && group_.cores == Cores::enough &&
                 most_bytes != kAny) {
        most_bytes = std::min(most_bytes, kMostBytesFromAll / group_.ranks);
      }
      rules.built_in_staged.push_back({most_bytes, fit(row.algorithm, slot_bytes)});
    } else if (zero_copy(kind) == kStaged) {
      rules.built_in_shared = {{row.least_bytes - 1, kStaged},
                               {kAny, {row.algorithm, static_cast<uint32_t>(row.slot_bytes)}}};
    }
  }
}

Selection::RuleList Selection::overlay(const RuleList& rules, size_t above, Rule added) {
  RuleList result;
  const auto append = [&](Rule rule) {
    if (!result.empty() && rule.most_bytes <= result.back().most_bytes) return;
    if (!result.empty() && rule.choice == result.back().choice) result.pop_back();
    result.push_back(rule);
  };
  for (const Rule& rule : rules) append({std::min(rule.most_bytes, above), rule.choice});
  append(added);
  for (const Rule& rule : rules) append(rule);
  return result;
}

void Selection::tune(const Tuning& tuning, int threads) {
  for (Rules& rules : rules_) {
    rules.staged = rules.built_in_staged;
    rules.shared = rules.built_in_shared;
    rules.is_tuned = false;
    // So that each thread's lane is as long as one thread's chunk would be.
    uint32_t& slot_bytes = rules.shared.back().choice.slot_bytes;
    slot_bytes = std::min(slot_bytes * std::bit_floor<uint32_t>(threads), kMostZeroCopySlotBytes);
  }
  for (const TuningRow& row : tuning.rows()) {
    if (row.calls.group != group_ || !fits(row.choice)) continue;
    Rules& rules = rules_[row.calls.kind];
    RuleList& list = row.calls.buffers == Buffers::shared ? rules.shared : rules.staged;
    list = overlay(list, row.above, {row.up_to, row.choice});
    rules.is_tuned |= row.calls.buffers != Buffers::shared;
  }
  for (Rules& rules : rules_) rules.zero_copy_above = rules.shared.front().most_bytes;
}

bool Selection::fits(Choice choice) const {
  return choice.algorithm == Algorithm::zero_copy ||
         fit(choice.algorithm, choice.slot_bytes) == choice;
}

Choice Selection::fit(Algorithm algorithm, size_t slot_bytes) const {
  const size_t room = round_down(half_bytes_ / staging_slots(algorithm), kKiB);
  return {algorithm, static_cast<uint32_t>(std::min(slot_bytes, room))};
}

Choice Selection::force(tutti_call_kind kind, Algorithm forced, Choice usual) const {
  // Ranks that cannot map their buffers run the same transfers.
  if (forced == Algorithm::direct_mapped) forced = Algorithm::direct;
  const Choice choice = fit(forced, usual.slot_bytes != 0 ? usual.slot_bytes : kDefaultSlotBytes);
  return !maps_buffers(forced) && serves(group_, kind, choice) ? choice : usual;
}

}  // namespace tutti
