// Which algorithm serves a call. The choice never changes a result's bits.
#pragma once

#include <compare>
#include <vector>

#include "algorithms/catalog.hpp"

namespace tutti {

class Tuning;

struct Choice {
  Algorithm algorithm;
  uint32_t slot_bytes;

  bool operator==(const Choice&) const = default;
};

inline constexpr uint32_t kMostZeroCopySlotBytes = kMiB;

/// Whether each rank has a core. Several hosts may differ in it, so there it is `any`.
enum class Cores : uint8_t { any, enough, too_few };

/// What a selection goes by, of a communicator.
struct GroupShape {
  int hosts;
  int ranks;
  Cores cores;

  /// `oversubscribed`: the ranks outnumber their cores.
  static GroupShape of(const Hosts& hosts, bool oversubscribed);
  auto operator<=>(const GroupShape&) const = default;
};

/// Whether the algorithm can run such calls with such slots, if they fit the staging memory.
bool serves(const GroupShape& group, tutti_call_kind kind, Choice choice);

/// The rows of the selection table that apply to one communicator.
class Selection {
 public:
  /// `half_bytes`: the staging memory of one call.
  Selection(const Topology& topology, bool oversubscribed, size_t half_bytes);

  /// Lays a table's rows over the built-in ones, in place of any earlier table's. Those whose slots
  /// do not fit are left out. `threads` share this rank's copies and reductions.
  void tune(const Tuning& tuning, int threads);

  const GroupShape& group() const { return group_; }
  /// Whether the staging memory has room for its slots.
  bool fits(Choice choice) const;

  /// For ordinary buffers. It depends on nothing that ranks in the same call can differ in.
  Choice staged(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    if (forced != Algorithm::automatic) return untuned(kind, bytes, forced);
    return find(rules_[kind].staged, bytes);
  }
  /// The same by the built-in rows alone. Users' programs take their slots from these, since their
  /// bits may depend on them.
  Choice untuned(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    const Choice usual = find(rules_[kind].built_in_staged, bytes);
    return forced == Algorithm::automatic ? usual : force(kind, forced, usual);
  }

  /// Whether a table has chosen for some of these calls on ordinary buffers.
  bool is_tuned(tutti_call_kind kind) const { return rules_[kind].is_tuned; }

  /// Whether a rank whose buffers are shared should offer to do without staging.
  bool offers_zero_copy(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    if (forced == Algorithm::automatic) {
      return bytes > rules_[kind].zero_copy_above &&
             find(rules_[kind].shared, bytes).algorithm == Algorithm::zero_copy;
    }
    return forced == Algorithm::zero_copy && group_.hosts == 1 && has_algorithm(kind, forced);
  }
  /// For a call that offers it. Each rank cuts up its own share, so ranks may differ in the slot.
  Choice zero_copy(tutti_call_kind kind, size_t bytes, Algorithm forced) const {
    return forced == Algorithm::automatic ? find(rules_[kind].shared, bytes) : zero_copy(kind);
  }
  /// By the built-in rows alone.
  Choice zero_copy(tutti_call_kind kind) const {
    return rules_[kind].built_in_shared.back().choice;
  }

  /// The slot size for a user's program, where an untuned built-in one would have `staged`.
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
  // The first that fits serves the call, and one fits all.
  using RuleList = std::vector<Rule>;
  struct Rules {
    RuleList staged;
    size_t zero_copy_above = SIZE_MAX;  // spares small calls a look at `shared`
    RuleList shared;
    bool is_tuned = false;
    RuleList built_in_staged;
    RuleList built_in_shared = {{SIZE_MAX, {}}};
  };

  static Choice find(const RuleList& rules, size_t bytes) {
    const Rule* rule = rules.data();
    while (bytes > rule->most_bytes) ++rule;
    return rule->choice;
  }
  static RuleList overlay(const RuleList& rules, size_t above, Rule added);

  void add_tree_rules(tutti_call_kind kind, const Topology& topology);
  void add_host_rules(tutti_call_kind kind);
  void add_network_rules(tutti_call_kind kind, const Hosts& hosts);
  Choice force(tutti_call_kind kind, Algorithm forced, Choice usual) const;
  Choice fit(Algorithm algorithm, size_t slot_bytes) const;

  GroupShape group_;
  size_t half_bytes_;
  size_t most_user_slot_bytes_ = fit(Algorithm::two_shot, SIZE_MAX).slot_bytes;
  std::array<Rules, kKindNames.size()> rules_;
};

}  // namespace tutti
