#include "algorithms/tuning.hpp"

#include <fmt/format.h>

#include "base/digest.hpp"
#include "base/error.hpp"

namespace tutti {
namespace {

// Each power of two in the range is a choice.
struct TunableSlots {
  Algorithm algorithm;
  uint32_t least;
  uint32_t most;
};

// The least still has a cell for every rank, and the most fits the largest staging memory.
constexpr auto kTunableSlots = std::to_array<TunableSlots>({
    {Algorithm::packets, 0, 0},
    {Algorithm::one_shot, 8 * kKiB, 256 * kKiB},
    {Algorithm::tree, 8 * kKiB, 128 * kKiB},
    {Algorithm::two_shot, 8 * kKiB, 128 * kKiB},
    {Algorithm::zero_copy, 16 * kKiB, kMostZeroCopySlotBytes},
    {Algorithm::doubling, 128 * kKiB, 1 * kMiB},
    {Algorithm::halving, 256 * kKiB, 8 * kMiB},
    {Algorithm::direct, 64 * kKiB, 4 * kMiB},
});

void validate_group(const GroupShape& group) {
  if (group.ranks < 1 || group.ranks > kMaxRanks || group.hosts < 1 || group.hosts > group.ranks ||
      group.ranks > group.hosts * kMaxHostRanks) {
    fail_argument("no communicator has {} ranks on {} hosts. A host has 1 to {}.", group.ranks,
                  group.hosts, kMaxHostRanks);
  }
  if ((group.hosts > 1) != (group.cores == Cores::any)) {
    fail_argument("cores must be \"enough\" or \"too_few\" on one host, and \"any\" on several.");
  }
}

void validate_choice(const CallClass& calls, Choice choice) {
  const std::vector<Choice> allowed = tunable_choices(calls);
  if (std::ranges::count(allowed, choice) != 0) return;
  if (allowed.empty()) fail_argument("shared buffers have rows of their own only on one host.");

  const auto name = [](Choice any) { return spell({any.algorithm, 0}); };
  std::vector<std::string> names;
  std::vector<std::string> slots;
  for (const Choice other : allowed) {
    if (names.empty() || names.back() != name(other)) names.push_back(name(other));
    if (other.algorithm != choice.algorithm) continue;
    slots.push_back(other.slot_bytes == 0 ? "-" : spell_size(other.slot_bytes));
  }
  if (slots.empty()) {
    fail_argument("{} does not serve this {} of {} buffers on {}. Choose one of: {}.", name(choice),
                  name_of(calls.kind), name_of(calls.buffers),
                  calls.group.hosts == 1 ? "one host" : "several hosts", fmt::join(names, ", "));
  }
  fail_argument("{} has not been checked with that slot. Choose one of: {}.", name(choice),
                fmt::join(slots, ", "));
}

}  // namespace

bool is_tunable(tutti_call_kind kind) {
  return is_known(kind) && !is_unordered(kind) && !is_routed(kind) && kind != TUTTI_BARRIER &&
         !kCollectives[kind].uneven;
}

std::vector<Choice> tunable_choices(const CallClass& calls) {
  const bool shared = calls.buffers == Buffers::shared;
  if (!is_tunable(calls.kind) || (shared && calls.group.hosts > 1)) return {};
  std::vector<Choice> choices;
  if (shared) choices.push_back(kStaged);
  for (const auto& [algorithm, least, most] : kTunableSlots) {
    if (shared != (algorithm == Algorithm::zero_copy)) continue;
    for (uint32_t slot = least; slot <= most; slot = std::max(2 * slot, 1U)) {
      if (serves(calls.group, calls.kind, {algorithm, slot})) choices.push_back({algorithm, slot});
    }
  }
  return choices;
}

void validate(const TuningRow& row) {
  validate_group(row.calls.group);
  if (!is_tunable(row.calls.kind)) {
    fail_argument("{} cannot be tuned: only the collectives with equal blocks can.",
                  name_of(row.calls.kind));
  }
  if (row.above >= row.up_to) {
    fail_argument("no size is above {} and up to {}.", spell_size(row.above),
                  spell_size(row.up_to));
  }
  validate_choice(row.calls, row.choice);
}

uint64_t Tuning::digest() const {
  Digest digest("tuning table");
  for (size_t index = 0; index < rows_.size(); ++index) {
    const TuningRow& row = rows_[index];
    const uint64_t above = row.above;
    for (; index + 1 < rows_.size(); ++index) {
      const TuningRow& next = rows_[index + 1];
      if (next.calls != row.calls || next.choice != row.choice || next.above != rows_[index].up_to)
        break;
    }
    const auto& [group, kind, buffers] = row.calls;
    digest.add(group.hosts, group.ranks, group.cores, kind, buffers, above, rows_[index].up_to,
               row.choice.algorithm, row.choice.slot_bytes);
  }
  return digest.value();
}

void Tuning::erase(const CallClass& calls, uint64_t above, uint64_t up_to) {
  std::vector<TuningRow> kept;
  for (TuningRow& row : rows_) {
    if (row.calls != calls || row.up_to <= above || row.above >= up_to) {
      kept.push_back(std::move(row));
      continue;
    }
    if (row.above < above) kept.push_back({calls, row.above, above, row.choice, row.comment});
    if (row.up_to > up_to) kept.push_back({calls, up_to, row.up_to, row.choice, row.comment});
  }
  rows_ = std::move(kept);
}

void Tuning::set(TuningRow row) {
  validate(row);
  erase(row.calls, row.above, row.up_to);
  const auto place = std::ranges::find_if(rows_, [&](const TuningRow& other) {
    return std::tie(other.calls, other.above) > std::tie(row.calls, row.above);
  });
  rows_.insert(place, std::move(row));
}

}  // namespace tutti
