// How ranks come to know each other's choices.
#pragma once

#include "comm/communicator.hpp"
#include "moe/routing.hpp"

namespace tutti::moe {

/// One rank's part of a routing.
class ChoiceGather {
 public:
  /// Throws if the arguments are bad in themselves. `choices` outlives this.
  ChoiceGather(Communicator& communicator, const tutti_routing_options& options,
               const int64_t* choices, size_t tokens);

  /// Makes one collective in `sequence_slot`, or two if any rank has many tokens.
  void run(const SequenceSlot& sequence_slot);
  /// Afterwards. If a rank's index is bad or the options differ, this throws on every rank.
  Choices take();

 private:
  /// What each rank tells all others first. A batch that is being decoded fits in whole.
  struct Summary {
    static constexpr size_t kMostChoices = 48;

    int32_t experts;
    int32_t top_k;
    int32_t layout;
    uint32_t tokens;
    uint64_t shares;  ///< a digest of the experts of each rank
    uint64_t alignment;
    uint64_t capacity;
    uint64_t bad_choice;  ///< the place of the first that is no expert, plus 1
    int64_t bad_expert;
    std::array<int32_t, kMostChoices> choices;

    size_t choice_count() const { return size_t{tokens} * top_k; }
  };

  void check_summaries() const;

  Communicator& communicator_;
  std::vector<int> experts_per_rank_;
  std::vector<int32_t> own_choices_;
  std::vector<Summary> summaries_;  // by rank
  std::vector<int32_t> all_choices_;
};

}  // namespace tutti::moe
