// A rank's kernels count the bits that they set and take on boards, checked or not. Where two
// ranks' counts agree, none of their signals is under way, and a check can start from there.
#pragma once

#include <memory>
#include <vector>

#include "program/program.hpp"

namespace tutti::check {

/// The low half counts bits, and the high half sums a hash of which they were. Both wrap.
using Tally = uint64_t;

constexpr size_t tally_of_sent(int to) { return 2 * static_cast<size_t>(to); }
constexpr size_t tally_of_taken(int from) { return 2 * static_cast<size_t>(from) + 1; }

/// The kernel, adding to two tallies for each rank when it ends.
std::shared_ptr<const program::Program> with_tallies(const program::Program& kernel, int rank,
                                                     Tally* tallies);

/// What a kernel may do, whatever its arguments.
struct Outline {
  struct Signal {
    bool waits;
    std::optional<uint64_t> rank;  ///< whose board it is on; each is empty if it is computed
    std::optional<uint64_t> offset;
    std::optional<uint64_t> mask;
  };

  Outline(const program::Program& kernel, int rank);
  bool has_signal(bool waits, int rank, uint64_t offset, uint64_t mask) const;

  std::vector<Signal> signals;
  std::vector<uint64_t> board_words;  ///< the offsets that it loads from its own board
  bool loads_memory = false;
  bool signals_itself = false;  ///< it sets or takes a bit whose sender and taker are one rank
  std::vector<bool> steers;     ///< by argument: it reaches a branch or a length
};

}  // namespace tutti::check
