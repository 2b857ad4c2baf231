// A latency and bandwidth model of one call. Each rank is one processor that moves one piece of
// data at a time. Arithmetic is free, and ranks do not compete for memory. They do for their host's
// link, which carries one transfer at a time in each direction, while they work on.
#pragma once

#include "algorithms/cost_model.hpp"
#include "check/trace.hpp"

namespace tutti::show {

/// Times are in microseconds.
struct Model {
  double latency = 0.1;                          ///< until another rank sees a signal
  double bandwidth = kNeighbourBandwidth;        ///< GB/s, to or from one peer at a time
  double copy_bandwidth = 40;                    ///< GB/s, within a rank
  double network_latency = kNetworkLatency;      ///< from one host's link to another's
  double network_bandwidth = kNetworkBandwidth;  ///< GB/s, each way on a host's link
  double network_overhead = kNetworkOverhead;    ///< that a rank spends on a send

  double remote_time(uint64_t bytes) const { return static_cast<double>(bytes) / bandwidth / 1e3; }
  double link_time(uint64_t bytes) const {
    return static_cast<double>(bytes) / network_bandwidth / 1e3;
  }
  /// The trace has the accesses to peers' memory alone.
  double work_time(const check::Trace& trace, check::StepId id) const;
};

struct Interval {
  double start;  ///< after any waiting
  double end;
};

/// A transfer, from when its first byte leaves until its last arrives.
struct Flight {
  check::StepId send;
  Interval time;
};

struct Prediction {
  std::vector<Interval> steps;  ///< as in the trace
  std::deque<Flight> flights;
  double total = 0;
};

/// `hosts` is the program's.
Prediction predict(const check::Trace& trace, const std::vector<int>& hosts, const Model& model);

}  // namespace tutti::show
