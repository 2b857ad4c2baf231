// The built-in algorithms.
#pragma once

#include <string_view>

#include "program/program.hpp"
#include "topology/topology.hpp"

namespace tutti {

enum class Algorithm : uint8_t {
  automatic,
  packets,
  one_shot,
  two_shot,
  zero_copy,
  doubling,
  direct,
  tree,
  direct_mapped,
  halving,
  bruck,
};

inline constexpr std::array kAlgorithmNames = {"auto",          "packets",  "one_shot", "two_shot",
                                               "zero_copy",     "doubling", "direct",   "tree",
                                               "direct_mapped", "halving",  "bruck"};

constexpr const char* name_of(Algorithm algorithm) {
  const auto index = static_cast<size_t>(algorithm);
  return index < kAlgorithmNames.size() ? kAlgorithmNames[index] : "unknown";
}
/// An unknown name is an error that lists the known ones.
Algorithm parse_algorithm(std::string_view name);

/// It serves several hosts, and only those. The others serve only one.
bool spans_hosts(Algorithm algorithm);
/// It works on the buffers of a host's ranks where they are, so all of them must offer that.
bool maps_buffers(Algorithm algorithm);
bool runs_on_gpus(Algorithm algorithm);
bool has_algorithm(tutti_call_kind kind, Algorithm algorithm);
/// How many slots of staging memory it cycles through.
size_t staging_slots(Algorithm algorithm);
program::Spec builtin_spec(tutti_call_kind kind, Algorithm algorithm, int ranks);
program::Spec builtin_spec(tutti_call_kind kind, Algorithm algorithm, const Hosts& hosts);
/// Writes it for ranks that are all equally close.
void write_builtin(program::Builder& p, tutti_call_kind kind, Algorithm algorithm);
program::Part builtin_part(tutti_call_kind kind, Algorithm algorithm, const Topology& topology,
                           int rank);
/// Every rank's part, as a user's program would be.
std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        int ranks);
std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        const Topology& topology);
/// The form in which GPUs run it. That writes to its peers' staging, where a CPU's reads from it.
program::Part gpu_part(tutti_call_kind kind, Algorithm algorithm, int ranks, int rank);
std::shared_ptr<const program::Program> gpu_program(tutti_call_kind kind, Algorithm algorithm,
                                                    int ranks);
size_t gpu_staging_slots(Algorithm algorithm);
/// Writes a barrier into a placed program. It touches no memory, and no counter but `counter`,
/// which must be at 0.
void write_network_barrier(program::Builder& p, unsigned counter);

// The algorithms, each in the file of its name. `bruck` is in all_to_all.cpp, with what it shares
// with `direct`, and the GPUs' forms are in pushed.cpp.

class Placement;

inline constexpr size_t kDoublingSlots = 3;
inline constexpr size_t kHalvingSlots = 5;
inline constexpr size_t kDirectSlots = 9;
inline constexpr size_t kTreeSlots = 8;
inline constexpr size_t kPushedOneShotSlots = 3;
inline constexpr size_t kPushedTwoShotSlots = 5;
/// How many blocks a host comes to hold. Its slot needs room for an element of each.
size_t doubling_cells(const Collective& collective, size_t ranks);

void record_one_shot(program::Builder& p, const Collective& collective, program::Space staging);
void record_two_shot(program::Builder& p, const Collective& collective);
void record_pushed_one_shot(program::Builder& p, const Collective& collective);
void record_pushed_two_shot(program::Builder& p, const Collective& collective);
void record_zero_copy(program::Builder& p, const Collective& collective);
void record_tree(program::Builder& p, const Collective& collective, const Topology& topology);
void record_doubling(program::Builder& p, const Collective& collective);
void record_halving(program::Builder& p, const Collective& collective);
void record_bruck(program::Builder& p, const Collective& collective);
void record_direct(program::Builder& p, const Collective& collective);
void record_direct_mapped(program::Builder& p, const Collective& collective);
/// With `maps_inputs`, a host's ranks read each other's inputs where they are.
void record_direct_reduction(program::Builder& p, const Placement& placement,
                             const Collective& collective, bool maps_inputs);
void record_direct_broadcast(program::Builder& p, const Placement& placement,
                             const Collective& collective);
void record_direct_all_to_all(program::Builder& p, const Placement& placement,
                              const Collective& collective);
/// The blocks that stay on this host, as if there were no other.
void exchange_with_neighbours(program::Builder& p, const Placement& placement,
                              const Collective& collective);

}  // namespace tutti
