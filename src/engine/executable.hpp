#pragma once

#include "program/program.hpp"

namespace tutti {

/// One rank's part, made ready to run.
struct Executable {
  Executable() = default;
  Executable(const program::Spec& spec, int rank, program::Part rank_part);

  /// Where the fast path goes on if it must wait.
  static constexpr uint32_t kFastPathWait = 3;

  program::Part part;
  std::vector<uint64_t> registers;
  bool uses_packet = false;
  /// It never reads an output, so a large one need not stay in the cache.
  bool only_writes_outputs = false;
  /// Up to this size all that it does is to put its input in its packet, signal counter 0, await
  /// the others' signals, and reduce in rank order. The engine runs that as one instruction.
  uint64_t fast_path_bytes = 0;
  std::string name;
};

}  // namespace tutti
