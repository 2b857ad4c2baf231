#pragma once

#include <algorithm>
#include <chrono>

namespace tutti {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

/// How often a waiter looks at deadlines, its peers' health and interrupts.
inline constexpr std::chrono::milliseconds kTick{20};

inline Time now() { return Clock::now(); }

/// `seconds` may be infinite: it is cut to a century.
inline Time after(double seconds, Time start = now()) {
  const std::chrono::duration<double> span(std::min(seconds, 3e9));
  return start + std::chrono::duration_cast<Clock::duration>(span);
}

inline double seconds_between(Time start, Time end) {
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace tutti
