#include "check/budget.hpp"

#include "base/digest.hpp"
#include "check/excerpt.hpp"

namespace tutti::check {
namespace {

constexpr uint64_t kStepsOfAKernel = uint64_t{1} << 29;
// Of sets of arguments. The last are kept for those that may take another path.
constexpr size_t kMostSets = 4096;
constexpr size_t kMostSetsOnKnownPaths = 1024;
// The second launch finds what the first has left.
constexpr unsigned kChecksOfEach = 2;

uint64_t digest_of(std::span<const uint64_t> arguments, std::span<const FoundWord> words = {},
                   const std::vector<bool>* chosen = nullptr) {
  Digest digest("");
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (chosen == nullptr || (*chosen)[i]) digest.add(arguments[i]);
  }
  for (const FoundWord& word : words) digest.add(word.value);
  return digest.value();
}

}  // namespace

bool Budget::has_steps() const { return steps_ < kStepsOfAKernel; }

Budget::Need Budget::need_of(std::span<const uint64_t> arguments,
                             std::vector<FoundWord>& loaded) const {
  if (const auto known = addresses_.find(digest_of(arguments)); known != addresses_.end()) {
    for (const uint64_t address : known->second) {
      if (const auto value = peek_word(address)) loaded.push_back({address, *value});
    }
    if (const auto checks = checks_.find(digest_of(arguments, loaded)); checks != checks_.end()) {
      return checks->second < kChecksOfEach && has_steps() ? Need::check : Need::none;
    }
  }
  const bool is_known_path = paths_.contains(digest_of(arguments, loaded, &steers_));
  const size_t most = is_known_path ? kMostSetsOnKnownPaths : kMostSets;
  return has_steps() && checks_.size() < most ? Need::check : Need::unaffordable;
}

void Budget::note_check(std::span<const uint64_t> arguments, std::span<const FoundWord> loaded) {
  std::vector<uint64_t>& addresses = addresses_[digest_of(arguments)];
  addresses.clear();
  for (const FoundWord& word : loaded) addresses.push_back(word.address);
  ++checks_[digest_of(arguments, loaded)];
  paths_.insert(digest_of(arguments, loaded, &steers_));
}

}  // namespace tutti::check
