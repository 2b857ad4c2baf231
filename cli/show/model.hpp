// A latency and bandwidth model of one call. Each rank is one processor that moves one piece of
// data at a time. Arithmetic is free, and ranks do not compete for bandwidth.
#pragma once

#include "check/trace.hpp"

namespace tutti::show {

/// Times are in microseconds.
struct Model {
  double latency = 0.1;        ///< until another rank sees a signal
  double bandwidth = 20;       ///< GB/s, to or from one peer at a time
  double copy_bandwidth = 40;  ///< GB/s, within a rank

  double remote_time(uint64_t bytes) const { return static_cast<double>(bytes) / bandwidth / 1e3; }
  double work_time(const check::Step& step) const;
};

struct Interval {
  double start;  ///< after any waiting
  double end;
};

struct Prediction {
  std::vector<Interval> steps;  ///< as in the trace
  double total = 0;
};

Prediction predict(const check::Trace& trace, const Model& model);

}  // namespace tutti::show
