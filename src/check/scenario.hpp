// The arguments of one call, on all ranks.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace tutti::check {

/// A row of some rank's input, as it goes into a row of a dispatch's or a combine's output.
struct RowOrigin {
  int rank;
  uint64_t at;
  uint64_t weight = program::kWeightOfOne;

  bool operator==(const RowOrigin&) const = default;
};

/// Where one rank's buffers lie in its memory.
struct Buffers {
  uint64_t input = 0;
  uint64_t input_bytes = 0;
  uint64_t output = 0;
  uint64_t output_bytes = 0;
  /// Of an uneven call: a row of one entry per rank for each Table but peer_send_offset. Of a
  /// dispatch or a combine: its moves.
  std::vector<uint64_t> tables;
  /// Of those two: what each row of the output is the sum of, in order. A block is a row there.
  std::vector<std::vector<RowOrigin>> rows;
};

struct MemoryRange {
  int rank;
  uint64_t address;
  uint64_t bytes;
};

struct Scenario {
  uint64_t bytes = 0;  ///< of a block; of the longest, if they are uneven
  tutti_dtype dtype = TUTTI_FLOAT32;
  int root = 0;
  bool in_place = false;
  uint64_t slot_bytes = 32 * kKiB;
  std::vector<std::vector<uint64_t>> arguments;  ///< a kernel's, by rank
  tutti_op op = TUTTI_SUM;
  uint64_t stage_bytes = 0;  ///< 0: the least that a program is promised
  /// By rank. If there are none, they are laid out from `bytes` and `in_place`.
  std::vector<Buffers> buffers;
  std::vector<MemoryRange> registered;  ///< what Space::memory may reach
  /// The collective that a kernel computes on `buffers`.
  std::optional<tutti_call_kind> computes;
};

/// Uneven blocks get mixed lengths up to `bytes`, some empty, and gaps where the call allows them.
std::vector<Buffers> lay_out(tutti_call_kind kind, int ranks, const Scenario& scenario);

/// The registered ranges and a kernel's buffers, ascending, and joined where they overlap.
std::vector<MemoryRange> reachable_ranges(const Scenario& scenario);

/// Says that a kernel computes `kind`, with the scenario's size and root, at these addresses by
/// rank.
void declare_result(Scenario& scenario, tutti_call_kind kind, std::span<const uint64_t> inputs,
                    std::span<const uint64_t> outputs);

/// Throws unless `scenario` is a call that the program can be given.
void validate(const program::Program& program, const Scenario& scenario);

/// "4 ranks", or "4 ranks of 2 hosts".
std::string name_ranks_and_hosts(const program::Spec& spec);

/// "all_reduce of 4096 bytes of float32, in place".
std::string describe(const program::Program& program, const Scenario& scenario);

}  // namespace tutti::check
