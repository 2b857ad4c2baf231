// One timing method for every contestant, so that ratios come from one run. It knows no
// collective and no library: a benchmark describes each contestant's turn as a Trial.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

namespace tutti::bench {

inline const std::vector<size_t> kSizes = {8,         64,      512,      4 << 10, 32 << 10,
                                           256 << 10, 2 << 20, 16 << 20, 64 << 20};
inline constexpr int kRounds = 7;
inline constexpr size_t kBackToBackBytes = 1024;

/// One contestant at one size.
struct Trial {
  std::function<void()> spoil;          ///< overwrites the output, so that no old result passes
  std::function<void(int round)> fill;  ///< rewrites the input
  std::function<void()> line_up;        ///< the contestant's own one-element all-reduce
  std::function<void(int root)> call;   ///< what is timed
  std::function<void(int round, int root)> verify;  ///< throws if the output is wrong
};

/// The ranks that race.
struct Field {
  int ranks;
  std::function<double(double)> slowest;  ///< the greatest of all ranks' values
};

inline double now_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

/// Microseconds per call on the slowest rank. Up to 1 KiB, calls run back to back. Above, the
/// input is rewritten before each call, as a real producer does, and the ranks are lined up;
/// neither is timed. The root moves on with every call.
inline double time_once(const Trial& trial, size_t bytes, const Field& field) {
  const bool back_to_back = bytes <= kBackToBackBytes;
  const int crowd = field.ranks > 2 ? 10 : 1;
  const int calls = back_to_back
                        ? 2000 / crowd
                        : static_cast<int>(std::clamp<size_t>((16U << 20) / bytes / crowd, 2, 200));
  int round = 0;
  int root = 0;
  const auto call = [&] {
    if (++root == field.ranks) root = 0;
    trial.call(root);
  };

  trial.spoil();
  trial.fill(round);
  call();
  double spent = 0;
  if (back_to_back) {
    const double start = now_us();
    for (int i = 0; i < calls; ++i) call();
    spent = now_us() - start;
  } else {
    for (int i = 0; i < calls; ++i) {
      round = i;
      trial.fill(round);
      trial.line_up();
      const double start = now_us();
      call();
      spent += now_us() - start;
    }
  }
  trial.verify(round, root);
  return field.slowest(spent) / calls;
}

inline double median(std::vector<double> series) {
  std::sort(series.begin(), series.end());
  return series[series.size() / 2];
}

/// Each trial's median of interleaved rounds.
inline std::vector<double> race(const std::vector<Trial>& trials, size_t bytes, const Field& field,
                                int rounds = kRounds) {
  std::vector<std::vector<double>> times(trials.size());
  for (int round = 0; round < rounds; ++round)
    for (size_t k = 0; k < trials.size(); ++k)
      times[k].push_back(time_once(trials[k], bytes, field));

  std::vector<double> medians(times.size());
  std::transform(times.begin(), times.end(), medians.begin(), median);
  return medians;
}

}  // namespace tutti::bench
