#pragma once

#include "show/model.hpp"

namespace tutti::show {

inline constexpr size_t kMostStepsDrawn = 100'000;
/// Beyond this many they would be one blot, and are left out.
inline constexpr size_t kMostMessagesDrawn = 10'000;

/// One call of a program, and what the model makes of it.
struct Run {
  const program::Program& program;
  check::Scenario scenario;
  Model model;
  check::Trace trace;
  Prediction prediction;
};

/// "all_reduce of 64 KiB on 4 ranks: 7.1 µs in the model".
std::string summary(const Run& run);
/// An SVG picture, with a row for each rank.
std::string draw_timeline(const Run& run);

}  // namespace tutti::show
