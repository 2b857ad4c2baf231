// What all ranks do in one call, for drawing it and for modelling its time.
#pragma once

#include <vector>

#include "program/program.hpp"

namespace tutti::check {

/// The arguments of one call.
struct Scenario {
  uint64_t bytes = 0;
  tutti_dtype dtype = TUTTI_FLOAT32;
  int root = 0;
  bool in_place = false;
  uint64_t slot_bytes = 32 * kKiB;
  std::vector<std::vector<uint64_t>> arguments;  ///< a kernel's, by rank
};

/// One instruction that moves data, signals or waits. Posting the header counts as an `agree`.
struct Step {
  struct Transfer {
    int peer;
    uint64_t bytes;
    bool written;  ///< to the peer; else read from it
  };

  int rank;
  uint32_t lane;  ///< 0 outside any lanes
  uint32_t instruction;
  program::Opcode opcode;
  uint64_t bytes;
  std::vector<Transfer> remote;
  /// The earlier steps that it had to wait for, apart from the one before it in its own lane.
  std::vector<size_t> after;
};

/// The steps in an order in which they can run. After a deadlock, those that could.
struct Trace {
  std::vector<Step> steps;
  bool finished;
};

/// Follows control and signals only, so it is quick and finds no faults in data.
Trace trace(const program::Program& program, const Scenario& scenario);

}  // namespace tutti::check
