// What all ranks do in one call, for drawing it and for modelling its time.
#pragma once

#include <vector>

#include "check/scenario.hpp"

namespace tutti::check {

/// One instruction that moves data, signals or waits. Posting the header counts as an `agree`,
/// and each rank that ends has a `halt`.
struct Step {
  struct Transfer {
    int peer;
    uint64_t bytes;
    bool written;  ///< to the peer; else read from it
  };

  /// Input and output are given as Space::memory, since they may be the same bytes.
  struct Access {
    program::Space space;
    int rank;
    uint64_t address;
    uint64_t bytes;
    bool written;
    bool operator==(const Access&) const = default;
  };

  int rank;
  uint32_t lane;  ///< 0 outside any lanes
  uint32_t instruction;
  program::Opcode opcode;
  uint64_t bytes;
  std::vector<Transfer> remote;
  /// The earlier steps that it had to wait for, apart from the one before it in its own lane.
  std::vector<size_t> after;
  std::vector<Access> accesses = {};
};

/// The steps in an order in which they can run. After a deadlock, those that could.
struct Trace {
  std::vector<Step> steps;
  bool finished;
};

/// Runs past races and other faults in data, and reports none. A lane stops where its path is
/// unknown, as at a branch on payload. Throws if the scenario does not suit the program.
Trace trace(const program::Program& program, const Scenario& scenario);

}  // namespace tutti::check
