// Which algorithm serves a call. The choice never changes a result's bits.
#pragma once

#include <vector>

#include "algorithms/catalog.hpp"

namespace tutti {

struct Choice {
  Algorithm algorithm;
  uint32_t slot_bytes;
};

/// The rows of the selection table that apply to one communicator.
class Selection {
 public:
  /// `crowded`: the ranks outnumber their cores. `half_bytes`: the staging memory of one call.
  Selection(int ranks, bool crowded, size_t half_bytes);
  /// On several hosts, which may differ in it, `crowded` is ignored.
  Selection(const Hosts& hosts, bool crowded, size_t half_bytes);

  /// For ordinary buffers. It depends on nothing that ranks in the same call can differ in.
  Choice staged(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    const Rule* rule = rules_[kind].staged.data();
    while (bytes > rule->most_bytes) ++rule;
    return forced == Algorithm::automatic ? rule->choice : force(kind, rule->choice, forced);
  }

  /// Whether a rank whose buffers are shared should offer to do without staging.
  bool offers_zero_copy(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    if (forced == Algorithm::automatic) return bytes > rules_[kind].zero_copy_above;
    return forced == Algorithm::zero_copy && hosts_ == 1 && has_algorithm(kind, forced);
  }
  Choice zero_copy(tutti_call_kind kind) const { return rules_[kind].zero_copy; }

  /// The slot size for a user's program, where a built-in one would have `staged`.
  size_t user_slot_bytes(Choice staged) const {
    return staged.slot_bytes != 0 ? std::min<size_t>(staged.slot_bytes, most_user_slot_bytes_)
                                  : kDefaultSlotBytes;
  }

 private:
  // For an algorithm that stages, where the table has packets.
  static constexpr size_t kDefaultSlotBytes = 32 * kKiB;

  struct Rule {
    size_t most_bytes;
    Choice choice;
  };
  struct Rules {
    std::vector<Rule> staged;
    size_t zero_copy_above = SIZE_MAX;
    Choice zero_copy{};
  };

  Selection(int ranks, int hosts, bool crowded, size_t half_bytes);
  void add_host_rules(tutti_call_kind kind, bool crowded);
  void add_network_rules(tutti_call_kind kind);
  bool serves(tutti_call_kind kind, Choice choice) const;
  Choice fit(Algorithm algorithm, size_t slot_bytes) const;
  Choice force(tutti_call_kind kind, Choice usual, Algorithm forced) const;

  int ranks_;
  int hosts_;
  size_t half_bytes_;
  size_t most_user_slot_bytes_ = fit(Algorithm::two_shot, SIZE_MAX).slot_bytes;
  std::array<Rules, kCollectiveKinds> rules_;
};

}  // namespace tutti
