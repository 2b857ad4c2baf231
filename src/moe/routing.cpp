#include "moe/routing.hpp"

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti::moe {
namespace {

uint64_t digest_of(const Choices& choices) {
  static constexpr Digest kRouting("routing");
  Digest digest = kRouting;
  digest.add(choices.top_k, choices.layout);
  for (const Choices::Rank& rank : choices.ranks) digest.add(rank.tokens, rank.experts);
  for (const int32_t expert : choices.experts) digest.add(expert);
  return digest.value();
}

}  // namespace

Routing::Routing(Choices choices, const Hosts& hosts, int rank)
    : choices_(std::move(choices)), hosts_(hosts), rank_(rank), digest_(digest_of(choices_)) {
  for (int owner = 0; owner < std::ssize(choices_.ranks); ++owner) {
    if (owner == rank) info_.first_expert = static_cast<int>(owners_.size());
    owners_.insert(owners_.end(), choices_.ranks[owner].experts, owner);
  }
  info_.local_experts = choices_.ranks[rank].experts;
  list_tokens();

  const std::vector<size_t> counts = count_choices();
  check_capacities(counts);
  const auto own_counts = std::span(counts).subspan(info_.first_expert, info_.local_experts);
  expert_counts_.assign(own_counts.begin(), own_counts.end());
  rank_counts_.resize(choices_.ranks.size());
  own_rows_.assign(choices_.experts.size(), kNoRow);
  is_flat() ? lay_out_flat() : lay_out_by_expert();
  info_.expert_counts = expert_counts_.data();
  info_.rank_counts = rank_counts_.data();
}

void Routing::list_tokens() {
  const size_t top_k = choices_.top_k;
  const size_t most_tokens = std::ranges::max(choices_.ranks, {}, &Choices::Rank::tokens).tokens;
  const auto place_of = [&](int rank) { return std::pair(hosts_.of(rank), rank); };
  tokens_.reserve(choices_.experts.size() / top_k);
  targets_.reserve(choices_.experts.size());  // so that the tokens' spans stay valid
  for (uint32_t index = 0; index < most_tokens; ++index) {
    size_t first_of_rank = 0;
    for (int source = 0; source < std::ssize(choices_.ranks); ++source) {
      const size_t count = choices_.ranks[source].tokens;
      const size_t first_choice =
          (std::exchange(first_of_rank, first_of_rank + count) + index) * top_k;
      if (index >= count) continue;
      const auto first_target = std::ssize(targets_);
      for (const int32_t expert : std::span(choices_.experts).subspan(first_choice, top_k)) {
        if (expert == kNoExpert) continue;
        const int owner = owners_[expert];
        const auto place = std::ranges::lower_bound(targets_.begin() + first_target, targets_.end(),
                                                    place_of(owner), {}, place_of);
        if (place == targets_.end() || *place != owner) targets_.insert(place, owner);
      }
      tokens_.push_back({source, index, first_choice, std::span(targets_).subspan(first_target)});
    }
  }
}

std::vector<size_t> Routing::count_choices() const {
  std::vector<size_t> counts(owners_.size());
  for (const int32_t expert : choices_.experts) {
    if (expert != kNoExpert) ++counts[expert];
  }
  return counts;
}

void Routing::check_capacities(const std::vector<size_t>& counts) const {
  std::vector<size_t> rows(choices_.ranks.size());
  if (is_flat()) {
    for (const int target : targets_) ++rows[target];
  } else {
    for (size_t expert = 0; expert < counts.size(); ++expert) {
      const int owner = owners_[expert];
      rows[owner] += round_up(counts[expert], choices_.ranks[owner].alignment);
    }
  }
  for (int rank = 0; rank < std::ssize(rows); ++rank) {
    const size_t capacity = choices_.ranks[rank].capacity;
    if (capacity == 0 || rows[rank] <= capacity) continue;
    throw Error(TUTTI_ERROR_INVALID_ARGUMENT,
                fmt::format("rank {} would receive {} rows, but its capacity is {}. Raise that, or "
                            "route fewer tokens at a time.",
                            rank, rows[rank], capacity),
                rank);
  }
}

void Routing::for_own_choices(const auto& use) const {
  size_t choice = 0;
  for (size_t source = 0; source < choices_.ranks.size(); ++source) {
    for (const size_t end = choice + choices_.ranks[source].tokens * choices_.top_k; choice < end;
         ++choice) {
      const int local = choices_.experts[choice] - info_.first_expert;
      if (local >= 0 && local < info_.local_experts) use(source, choice, local);
    }
  }
}

void Routing::lay_out_by_expert() {
  expert_offsets_.reserve(expert_counts_.size());
  for (const int64_t count : expert_counts_) {
    expert_offsets_.push_back(static_cast<int64_t>(info_.rows));
    info_.rows += round_up(count, choices_.ranks[rank_].alignment);
  }
  row_labels_.assign(info_.rows, -1);
  std::vector<int64_t> next_rows = expert_offsets_;
  for_own_choices([&](size_t source, size_t choice, int local) {
    own_rows_[choice] = next_rows[local]++;
    row_labels_[own_rows_[choice]] = static_cast<int64_t>(choice % choices_.top_k);
    ++rank_counts_[source];
  });
  info_.expert_offsets = expert_offsets_.data();
  info_.row_choices = row_labels_.data();
}

void Routing::lay_out_flat() {
  const size_t top_k = choices_.top_k;
  size_t last_token = SIZE_MAX;
  for_own_choices([&](size_t source, size_t choice, int local) {
    if (std::exchange(last_token, choice / top_k) != choice / top_k) {
      own_rows_[choice] = info_.rows++;
      row_labels_.resize(info_.rows * top_k, kNoExpert);
      ++rank_counts_[source];
    }
    row_labels_[(info_.rows - 1) * top_k + choice % top_k] = local;
  });
  info_.row_experts = row_labels_.data();
}

}  // namespace tutti::moe
