// Which of a kernel's launches are checked, unless all are.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "check/journal.hpp"

namespace tutti::check {

class Budget {
 public:
  enum class Need : uint8_t { none, check, unaffordable };

  /// `steers` says of each argument whether it reaches a branch or a length.
  explicit Budget(std::vector<bool> steers = {}) : steers_(std::move(steers)) {}

  /// Adds to `loaded` what the kernel is about to load, if it has had these arguments before.
  Need need_of(std::span<const uint64_t> arguments, std::vector<FoundWord>& loaded) const;
  void note_check(std::span<const uint64_t> arguments, std::span<const FoundWord> loaded);
  void spend(uint64_t steps) { steps_ += steps; }
  bool has_steps() const;

 private:
  std::vector<bool> steers_;
  uint64_t steps_ = 0;
  // All keys are digests.
  std::unordered_map<uint64_t, std::vector<uint64_t>> addresses_;  // by arguments
  std::unordered_map<uint64_t, unsigned> checks_;                  // by arguments and loaded words
  std::unordered_set<uint64_t> paths_;  // of the steering arguments and the loaded words
};

}  // namespace tutti::check
