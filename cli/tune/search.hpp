// Deciding from noisy times whether anything beats the default.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "algorithms/selection.hpp"

namespace tutti::tune {

/// A range of sizes is measured at both.
enum End : uint8_t { kLowEnd, kHighEnd };

/// Takes a new sample, in microseconds a call, of a choice or else of the default. Ranks that get
/// the same samples make the same calls of it.
using Sampler = std::function<double(std::optional<Choice>, End)>;

struct Verdict {
  std::optional<Choice> winner;
  // Medians, at the high end.
  double winner_microseconds;
  double default_microseconds;
};

/// The fastest candidate wins only if it then beats the default clearly, at both ends, in nearly
/// all of a series of fresh pairs of samples. There is at least one candidate.
Verdict find_winner(const std::vector<Choice>& candidates, const Sampler& sample);

}  // namespace tutti::tune
