#include "check/terms.hpp"

#include <bit>

namespace tutti::check {

TermId Terms::share(const Term& term) {
  uint64_t hash = term.kind;
  const auto mix = [&](uint64_t number) {
    hash = std::rotl(hash ^ number, 29) * 0x9e3779b97f4a7c15;
  };
  mix(term.value);
  mix(uint64_t{term.call} << 32 | static_cast<uint32_t>(term.rank));
  for (const Content& operand : term.operands) {
    mix(operand.term);
    mix(operand.shift);
  }
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    if (terms_[known->second] == term) return known->second;
  }
  terms_.push_back(term);
  return by_hash_.emplace(hash, terms_.size() - 1)->second;
}

Content Terms::source(int rank, uint32_t call) {
  return {share({.kind = Term::source, .rank = rank, .call = call})};
}

Content Terms::word(uint64_t value) {
  return {value == 0 ? kZeros : share({.kind = Term::word, .value = value})};
}

// Positions count as in the first operand, so that all chunks of one reduction share their term.
Content Terms::reduction(std::span<const Content> operands, program::Arithmetic arithmetic,
                         Manner manner) {
  const auto [dtype, op] = arithmetic;
  const uint64_t shift = operands.front().shift;
  draft_.racing = manner.racing;
  draft_.unrounded = manner.unrounded;
  draft_.phase = static_cast<uint8_t>(shift % kDtypes[dtype].size);
  draft_.dtype = dtype;
  draft_.op = op;
  draft_.operands.clear();
  for (const Content& operand : operands) draft_.operands.push_back(operand.shifted(-shift));
  return {share(draft_), shift};
}

Content Terms::conversion(std::span<const Content> operands, tutti_dtype to, tutti_dtype from,
                          uint64_t value) {
  return {share({.kind = Term::conversion,
                 .dtype = to,
                 .read_as = from,
                 .value = value,
                 .operands = {operands.begin(), operands.end()}})};
}

Content Terms::as_float32(Content partial, uint64_t growth) {
  if (partial.term <= kTorn) return partial;
  return {share({.kind = Term::float32, .value = growth, .operands = {{partial.term}}}),
          partial.shift * growth};
}

Content Terms::from_float32(Content stored, uint64_t growth) const {
  if (stored.term <= kTorn) return stored;
  const Term& term = terms_[stored.term];
  if (term.kind != Term::float32 || stored.shift % growth != 0) return {kTorn};
  // A shift may be negative.
  return {term.operands[0].term,
          static_cast<uint64_t>(static_cast<int64_t>(stored.shift) / static_cast<int64_t>(growth))};
}

}  // namespace tutti::check
