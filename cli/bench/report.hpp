#pragma once

#include <optional>
#include <vector>

#include "bench/sweep.hpp"

namespace tutti::bench {

struct Measurement {
  double microseconds;  ///< per call, on the slowest rank
  int calls;
  size_t wrong;  ///< elements, on all ranks together
};

struct Row {
  size_t bytes;
  size_t count;
  Measurement out_of_place;
  std::optional<Measurement> in_place;
};

/// Prints a sweep: as nccl-tests' table, row by row, or as JSON at the end.
class Report {
 public:
  /// A report that is not `visible` prints nothing.
  Report(const SweepOptions& options, int ranks, size_t row_count, bool visible);

  void begin_row(size_t bytes) const;
  void add_row(const Row& row);
  /// False if any element was wrong.
  bool finish() const;

 private:
  double bus_bandwidth(size_t bytes, const Measurement& measurement) const;
  void print_json(size_t wrong, double mean_bus_bandwidth) const;

  const SweepOptions& options_;
  int ranks_;
  size_t row_count_;
  bool visible_;
  std::vector<Row> rows_;
};

}  // namespace tutti::bench
