#include "moe/gather.hpp"

#include <numeric>

#include "fused/sequence.hpp"

namespace tutti::moe {
namespace {

constexpr int kMostExperts = 1 << 20;
constexpr int kMostTopK = 1024;
constexpr size_t kMostChoicesOfRank = size_t{1} << 30;
constexpr size_t kMostAlignment = 1 << 16;

void check_options(const tutti_routing_options& options) {
  if (options.experts < 1 || options.experts > kMostExperts) {
    fail_argument("there are {} experts, but must be 1 to {}.", options.experts, kMostExperts);
  }
  if (options.top_k < 1 || options.top_k > kMostTopK) {
    fail_argument("top_k is {}, but must be 1 to {}.", options.top_k, kMostTopK);
  }
  if (options.layout != TUTTI_EXPERT_MAJOR && options.layout != TUTTI_FLAT) {
    fail_argument("{} is not a tutti_row_layout.", int{options.layout});
  }
  if (options.alignment > kMostAlignment) {
    fail_argument("the alignment is {} rows, but must be at most {}.", options.alignment,
                  kMostAlignment);
  }
  if (options.alignment > 1 && options.layout == TUTTI_FLAT) {
    fail_argument("flat rows are not grouped by expert, so they take no alignment.");
  }
}

std::vector<int> share_out(const tutti_routing_options& options, int ranks) {
  std::vector<int> shares(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    shares[rank] = options.experts_per_rank != nullptr
                       ? options.experts_per_rank[rank]
                       : (options.experts + ranks - 1 - rank) / ranks;
    if (shares[rank] < 0) fail_argument("rank {} is given {} experts.", rank, shares[rank]);
  }
  const int64_t total = std::accumulate(shares.begin(), shares.end(), int64_t{0});
  if (total != options.experts) {
    fail_argument("experts_per_rank adds up to {}, but there are {} experts.", total,
                  options.experts);
  }
  return shares;
}

}  // namespace

ChoiceGather::ChoiceGather(Communicator& communicator, const tutti_routing_options& options,
                           const int64_t* choices, size_t tokens)
    : communicator_(communicator), summaries_(communicator.size()) {
  check_options(options);
  if (tokens > kMostChoicesOfRank / options.top_k) {
    fail_argument("{} tokens have over {} choices. Route fewer at a time.", tokens,
                  kMostChoicesOfRank);
  }
  if (choices == nullptr && tokens != 0) fail_argument("the array of choices is null.");
  experts_per_rank_ = share_out(options, communicator.size());
  Digest shares("shares");
  for (const int share : experts_per_rank_) shares.add(share);

  Summary& mine = summaries_[communicator.rank()];
  mine = {options.experts, options.top_k,
          options.layout,  static_cast<uint32_t>(tokens),
          shares.value(),  std::max<size_t>(options.alignment, 1),
          options.capacity};
  own_choices_.resize(mine.choice_count());
  for (size_t at = own_choices_.size(); at-- > 0;) {
    own_choices_[at] = static_cast<int32_t>(choices[at]);
    if (choices[at] >= kNoExpert && choices[at] < options.experts) continue;
    mine.bad_choice = at + 1;
    mine.bad_expert = choices[at];
  }
  if (own_choices_.size() <= Summary::kMostChoices)
    std::ranges::copy(own_choices_, mine.choices.begin());
}

void ChoiceGather::run(const SequenceSlot& sequence_slot) {
  static constexpr Digest kShape("routing");
  fused::Sequence sequence(communicator_, sequence_slot, kShape);
  sequence.run({TUTTI_ALL_GATHER,
                TUTTI_UINT8,
                {},
                0,
                &summaries_[communicator_.rank()],
                summaries_.data(),
                sizeof(Summary)});

  std::vector<size_t> counts(summaries_.size());
  std::ranges::transform(summaries_, counts.begin(), &Summary::choice_count);
  all_choices_.resize(std::accumulate(counts.begin(), counts.end(), size_t{0}));
  if (std::ranges::max(counts) > Summary::kMostChoices) {
    return sequence.run(tutti_call{.kind = TUTTI_ALL_GATHER_V,
                                   .dtype = TUTTI_INT32,
                                   .in = own_choices_.data(),
                                   .out = all_choices_.data(),
                                   .recv_counts = counts.data()});
  }
  auto next = all_choices_.begin();
  for (const Summary& summary : summaries_) {
    next = std::copy_n(summary.choices.begin(), summary.choice_count(), next);
  }
}

void ChoiceGather::check_summaries() const {
  const Summary& first = summaries_.front();
  for (int rank = 0; rank < std::ssize(summaries_); ++rank) {
    const Summary& theirs = summaries_[rank];
    const auto compare = [&](const char* option, auto value, auto first_value) {
      if (value == first_value) return;
      throw Error(
          TUTTI_ERROR_MISMATCH,
          fmt::format("rank {} passed {} as {}, but rank 0 passed {}. Pass the same on every rank.",
                      rank, value, option, first_value),
          rank);
    };
    const auto layout_of = [](const Summary& summary) -> std::string_view {
      return summary.layout == TUTTI_FLAT ? "flat" : "expert-major";
    };
    compare("the number of experts", theirs.experts, first.experts);
    compare("top_k", theirs.top_k, first.top_k);
    compare("the layout", layout_of(theirs), layout_of(first));
    if (theirs.shares != first.shares)
      compare("experts_per_rank", std::string_view("one list"), "another");
  }
  const auto bad = std::ranges::find_if(summaries_, &Summary::bad_choice);
  if (bad == summaries_.end()) return;
  const auto rank = static_cast<int>(bad - summaries_.begin());
  throw Error(
      TUTTI_ERROR_INVALID_ARGUMENT,
      fmt::format("token {} of rank {} chooses expert {}. Choose from 0 to {}, or -1 for none.",
                  (bad->bad_choice - 1) / bad->top_k, rank, bad->bad_expert, bad->experts - 1),
      rank);
}

Choices ChoiceGather::take() {
  check_summaries();
  const Summary& first = summaries_.front();
  Choices choices{static_cast<size_t>(first.top_k),
                  static_cast<tutti_row_layout>(first.layout),
                  {},
                  std::move(all_choices_)};
  choices.ranks.reserve(summaries_.size());
  for (size_t rank = 0; rank < summaries_.size(); ++rank) {
    const Summary& theirs = summaries_[rank];
    choices.ranks.push_back(
        {theirs.tokens, theirs.alignment, theirs.capacity, experts_per_rank_[rank]});
  }
  return choices;
}

}  // namespace tutti::moe
