// Where every rank's tokens go. All ranks hold the same choices, so each comes to the same
// conclusions, errors included, with no further word.
#pragma once

#include <tutti/moe.h>

#include <span>
#include <vector>

#include "base/hosts.hpp"

namespace tutti::moe {

inline constexpr int32_t kNoExpert = -1;

/// What all ranks gave.
struct Choices {
  struct Rank {
    size_t tokens;
    size_t alignment;  ///< at least 1
    size_t capacity;   ///< 0: none
    int experts;
  };

  size_t top_k;
  tutti_row_layout layout;
  std::vector<Rank> ranks;
  std::vector<int32_t> experts;  ///< by rank, token and choice; each is valid or kNoExpert
};

class Routing {
 public:
  struct Token {
    int source;
    uint32_t index;       ///< among its rank's tokens
    size_t first_choice;  ///< among all ranks' choices
    /// The ranks that get it, each once, by host and then by rank.
    std::span<const int> targets;
  };

  /// Throws if any rank's capacity is exceeded.
  Routing(Choices choices, const Hosts& hosts, int rank);
  Routing(const Routing&) = delete;

  int rank() const { return rank_; }
  const Hosts& hosts() const { return hosts_; }
  const Choices& choices() const { return choices_; }
  size_t own_tokens() const { return choices_.ranks[rank_].tokens; }
  bool is_flat() const { return choices_.layout == TUTTI_FLAT; }
  /// The ranks take turns, so that any stretch of this list has work for them all.
  const std::vector<Token>& tokens() const { return tokens_; }
  const tutti_routing_info& info() const { return info_; }
  /// Equal on all ranks.
  uint64_t digest() const { return digest_; }

  /// Calls use(row, choice) for each row that this rank has of the token, in the order of its
  /// choices. A flat row goes by the first choice that brought it here.
  void for_own_rows(const Token& token, const auto& use) const {
    for (size_t choice = token.first_choice; choice < token.first_choice + choices_.top_k;
         ++choice) {
      if (own_rows_[choice] != kNoRow) use(own_rows_[choice], choice);
    }
  }

 private:
  static constexpr size_t kNoRow = SIZE_MAX;

  void list_tokens();
  std::vector<size_t> count_choices() const;
  void check_capacities(const std::vector<size_t>& counts) const;
  void lay_out_by_expert();
  void lay_out_flat();
  /// Calls use(source, choice, local expert) for each choice of one of this rank's experts.
  void for_own_choices(const auto& use) const;

  Choices choices_;
  const Hosts& hosts_;
  int rank_;
  std::vector<int> owners_;  // by expert
  std::vector<Token> tokens_;
  std::vector<int> targets_;
  std::vector<size_t> own_rows_;  // by choice
  uint64_t digest_;

  tutti_routing_info info_{};
  std::vector<int64_t> expert_counts_;
  std::vector<int64_t> expert_offsets_;
  std::vector<int64_t> rank_counts_;
  std::vector<int64_t> row_labels_;  // the info's row_choices or row_experts
};

}  // namespace tutti::moe
