#include "algorithms/catalog.hpp"

#include <fmt/format.h>

#include "algorithms/pipeline.hpp"
#include "algorithms/placement.hpp"
#include "base/error.hpp"

namespace tutti {
namespace {

enum Trait : unsigned {
  kSpansHosts = 1,
  kMapsBuffers = 2,
  kRelaysAgreement = 4,  // see Part::relays_agreement
};

struct CatalogEntry {
  unsigned traits;
  bool (*serves)(const Collective&);
  size_t slots;
  void (*record)(Builder&, const Collective&, const Topology&);
  void (*record_for_gpus)(Builder&, const Collective&) = nullptr;
  size_t slots_on_gpus = 1;
};

bool any_collective(const Collective& /*collective*/) { return true; }
bool moves_data(const Collective& collective) { return collective.pattern != Pattern::barrier; }
bool is_even(const Collective& collective) { return !collective.uneven; }
bool is_all_to_all(const Collective& collective) {
  return collective.pattern == Pattern::all_to_all;
}
bool reduces_whole(const Collective& collective) {
  return collective.pattern == Pattern::all_reduce || collective.pattern == Pattern::reduce;
}

bool shares_one_block(const Collective& collective) {
  return collective.in.extent != Extent::block_per_rank &&
         collective.out.extent != Extent::block_per_rank;
}

template <program::Space kStaging>
void record_staged_in(Builder& p, const Collective& collective) {
  // On one host agreement is a barrier already, and every program ends with it at the latest.
  if (moves_data(collective)) record_one_shot(p, collective, kStaging);
}

template <void (*kRecord)(Builder&, const Collective&)>
void flat(Builder& p, const Collective& collective, const Topology& /*topology*/) {
  kRecord(p, collective);
}

// In the order of Algorithm, after `automatic`.
constexpr auto kCatalog = std::to_array<CatalogEntry>({
    {0, any_collective, pipeline_slots(2), flat<record_staged_in<program::Space::packet>>,
     record_pushed_one_shot, kPushedOneShotSlots},
    {0, moves_data, pipeline_slots(2), flat<record_staged_in<program::Space::stage>>,
     record_pushed_one_shot, kPushedOneShotSlots},
    {0, reduces_whole, pipeline_slots(3), flat<record_two_shot>, record_pushed_two_shot,
     kPushedTwoShotSlots},
    {kMapsBuffers, moves_data, pipeline_slots(2), flat<record_zero_copy>, record_zero_copy},
    {kSpansHosts, is_even, kDoublingSlots, flat<record_doubling>},
    {kSpansHosts, moves_data, kDirectSlots, flat<record_direct>},
    {kRelaysAgreement, shares_one_block, kTreeSlots, record_tree},
    {kSpansHosts | kMapsBuffers, reduces_whole, kDirectSlots, flat<record_direct_mapped>},
    {kSpansHosts, reduces_whole, kHalvingSlots, flat<record_halving>},
    {kSpansHosts, is_all_to_all, kDirectSlots, flat<record_bruck>},
});
static_assert(kCatalog.size() + 1 == kAlgorithmNames.size());

const CatalogEntry& entry_of(Algorithm algorithm) {
  return kCatalog.at(static_cast<size_t>(algorithm) - 1);
}

bool has_trait(Algorithm algorithm, Trait trait) {
  return algorithm != Algorithm::automatic && (entry_of(algorithm).traits & trait) != 0;
}

void write_for(Builder& p, tutti_call_kind kind, Algorithm algorithm, const Topology& topology) {
  const Collective& collective = kCollectives[kind];
  // Each pair compares its counts on agreeing, and only then is the longest block known. Packets
  // alone can be filled without knowing it.
  if (collective.uneven && algorithm != Algorithm::packets) p.agree();
  entry_of(algorithm).record(p, collective, topology);
}

}  // namespace

Algorithm parse_algorithm(std::string_view name) {
  for (size_t i = 0; i < kAlgorithmNames.size(); ++i) {
    if (name == kAlgorithmNames[i]) return static_cast<Algorithm>(i);
  }
  fail_argument("there is no algorithm \"{}\". Choose one of: {}.", name,
                fmt::join(kAlgorithmNames, ", "));
}

bool spans_hosts(Algorithm algorithm) { return has_trait(algorithm, kSpansHosts); }
bool maps_buffers(Algorithm algorithm) { return has_trait(algorithm, kMapsBuffers); }

bool runs_on_gpus(Algorithm algorithm) {
  return algorithm != Algorithm::automatic && entry_of(algorithm).record_for_gpus != nullptr;
}

bool has_algorithm(tutti_call_kind kind, Algorithm algorithm) {
  return algorithm != Algorithm::automatic && !is_unordered(kind) && !is_routed(kind) &&
         entry_of(algorithm).serves(kCollectives[kind]);
}

size_t staging_slots(Algorithm algorithm) {
  return algorithm == Algorithm::automatic ? 1 : entry_of(algorithm).slots;
}

program::Spec builtin_spec(tutti_call_kind kind, Algorithm algorithm, int ranks) {
  program::validate({.ranks = ranks});
  return builtin_spec(kind, algorithm, Hosts(std::vector<int>(ranks)));
}

program::Spec builtin_spec(tutti_call_kind kind, Algorithm algorithm, const Hosts& hosts) {
  if (!has_algorithm(kind, algorithm))
    fail_argument("{} has no algorithm {}.", name_of(kind), name_of(algorithm));
  if (spans_hosts(algorithm) != (hosts.count() > 1)) {
    fail_argument("{} is for {}, but the ranks are on {}.", name_of(algorithm),
                  spans_hosts(algorithm) ? "several hosts" : "one host", hosts.count());
  }
  return {.name = fmt::format("{} {}", name_of(algorithm), name_of(kind)),
          .kind = kind,
          .ranks = static_cast<int>(hosts.by_rank().size()),
          .maps_buffers = maps_buffers(algorithm),
          .hosts = spans_hosts(algorithm) ? hosts.by_rank() : std::vector<int>()};
}

program::Part builtin_part(tutti_call_kind kind, Algorithm algorithm, const Topology& topology,
                           int rank) {
  program::Part part =
      program::record_part(builtin_spec(kind, algorithm, topology.hosts()), rank,
                           [&](Builder& p) { write_for(p, kind, algorithm, topology); });
  part.relays_agreement = has_trait(algorithm, kRelaysAgreement);
  return part;
}

std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        int ranks) {
  program::validate({.ranks = ranks});
  return builtin_program(kind, algorithm, Hosts(std::vector<int>(ranks)));
}

std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        const Topology& topology) {
  program::Spec spec = builtin_spec(kind, algorithm, topology.hosts());
  std::vector<program::Part> parts;
  for (int rank = 0; rank < spec.ranks; ++rank) {
    parts.push_back(builtin_part(kind, algorithm, topology, rank));
  }
  return std::make_shared<program::Program>(std::move(spec), std::move(parts));
}

program::Part gpu_part(tutti_call_kind kind, Algorithm algorithm, int ranks, int rank) {
  if (!runs_on_gpus(algorithm)) fail_argument("{} does not run on GPUs.", name_of(algorithm));
  return program::record_part(builtin_spec(kind, algorithm, ranks), rank, [&](Builder& p) {
    if (kCollectives[kind].uneven) p.agree();
    entry_of(algorithm).record_for_gpus(p, kCollectives[kind]);
  });
}

std::shared_ptr<const program::Program> gpu_program(tutti_call_kind kind, Algorithm algorithm,
                                                    int ranks) {
  program::Spec spec = builtin_spec(kind, algorithm, ranks);
  spec.name += " for GPUs";
  std::vector<program::Part> parts;
  for (int rank = 0; rank < ranks; ++rank) parts.push_back(gpu_part(kind, algorithm, ranks, rank));
  return std::make_shared<program::Program>(std::move(spec), std::move(parts));
}

size_t gpu_staging_slots(Algorithm algorithm) { return entry_of(algorithm).slots_on_gpus; }

void write_network_barrier(Builder& p, unsigned counter) { Placement(p).barrier(counter); }

void write_builtin(Builder& p, tutti_call_kind kind, Algorithm algorithm) {
  write_for(p, kind, algorithm, Hosts(p.hosts().empty() ? std::vector<int>(p.size()) : p.hosts()));
}

}  // namespace tutti
