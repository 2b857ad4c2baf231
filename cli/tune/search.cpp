#include "tune/search.hpp"

#include <algorithm>
#include <cmath>

namespace tutti::tune {
namespace {

// A choice that is no better wins a pair at most every other time, so it gets through one end less
// than once in 270 tries, and through both less than once in 70,000.
constexpr int kPairs = 15;
constexpr int kMostPairsLost = 2;
constexpr double kClearlyFaster = 0.95;

// Interference only ever adds time, so each is judged by its best. The slower half drops out after
// every round but the first.
Choice fastest_of(const std::vector<Choice>& candidates, const Sampler& sample) {
  struct Runner {
    Choice choice;
    std::array<double, 2> best = {INFINITY, INFINITY};
  };
  std::vector<Runner> field;
  field.reserve(candidates.size());
  for (const Choice choice : candidates) field.push_back({choice});
  for (int round = 0; field.size() > 1; ++round) {
    for (const End end : {kLowEnd, kHighEnd}) {
      for (Runner& runner : field)
        runner.best[end] = std::min(runner.best[end], sample(runner.choice, end));
    }
    std::ranges::stable_sort(field, {}, [](const Runner& runner) {
      return runner.best[kLowEnd] * runner.best[kHighEnd];
    });
    if (round != 0) field.resize((field.size() + 1) / 2);
  }
  return field.front().choice;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The two take turns to go first, so that neither gains by a drift or by the other's leavings.
Verdict duel(Choice challenger, End end, const Sampler& sample) {
  std::vector<double> theirs;
  std::vector<double> defaults;
  int lost = 0;
  for (int pair = 0; pair < kPairs && lost <= kMostPairsLost; ++pair) {
    if (pair % 2 == 0) theirs.push_back(sample(challenger, end));
    defaults.push_back(sample(std::nullopt, end));
    if (pair % 2 != 0) theirs.push_back(sample(challenger, end));
    if (!(theirs.back() < kClearlyFaster * defaults.back())) ++lost;
  }
  return {lost <= kMostPairsLost ? std::optional(challenger) : std::nullopt, median_of(theirs),
          median_of(defaults)};
}

}  // namespace

Verdict find_winner(const std::vector<Choice>& candidates, const Sampler& sample) {
  const Choice challenger = fastest_of(candidates, sample);
  Verdict verdict = duel(challenger, kHighEnd, sample);
  if (verdict.winner) verdict.winner = duel(challenger, kLowEnd, sample).winner;
  return verdict;
}

}  // namespace tutti::tune
