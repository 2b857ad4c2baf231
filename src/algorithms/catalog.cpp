#include "algorithms/catalog.hpp"

#include <fmt/format.h>

#include "algorithms/pipeline.hpp"
#include "algorithms/placement.hpp"
#include "base/error.hpp"

namespace tutti {
namespace {

enum class Needs { one_host, mapped_buffers, several_hosts };

struct CatalogEntry {
  Needs needs;
  bool (*serves)(const Collective&);
  size_t slots;
  void (*record)(Builder&, const Collective&);
};

bool any_collective(const Collective& /*collective*/) { return true; }
bool moves_data(const Collective& collective) { return collective.pattern != Pattern::barrier; }
bool is_even(const Collective& collective) { return !collective.uneven; }
bool reduces_whole(const Collective& collective) {
  return collective.pattern == Pattern::all_reduce || collective.pattern == Pattern::reduce;
}

template <program::Space kStaging>
void record_staged_in(Builder& p, const Collective& collective) {
  // On one host agreement is a barrier already, and every program ends with it at the latest.
  if (moves_data(collective)) record_one_shot(p, collective, kStaging);
}

// In the order of Algorithm, after `automatic`.
constexpr auto kCatalog = std::to_array<CatalogEntry>({
    {Needs::one_host, any_collective, pipeline_slots(2), record_staged_in<program::Space::packet>},
    {Needs::one_host, moves_data, pipeline_slots(2), record_staged_in<program::Space::stage>},
    {Needs::one_host, reduces_whole, pipeline_slots(3), record_two_shot},
    {Needs::mapped_buffers, moves_data, pipeline_slots(2), record_zero_copy},
    {Needs::several_hosts, is_even, kDoublingSlots, record_doubling},
    {Needs::several_hosts, moves_data, kDirectSlots, record_direct},
});
static_assert(kCatalog.size() + 1 == kAlgorithmNames.size());

const CatalogEntry& entry_of(Algorithm algorithm) {
  return kCatalog.at(static_cast<size_t>(algorithm) - 1);
}

}  // namespace

Algorithm parse_algorithm(std::string_view name) {
  for (size_t i = 0; i < kAlgorithmNames.size(); ++i) {
    if (name == kAlgorithmNames[i]) return static_cast<Algorithm>(i);
  }
  fail_argument("there is no algorithm \"{}\". Choose one of: {}.", name,
                fmt::join(kAlgorithmNames, ", "));
}

bool spans_hosts(Algorithm algorithm) {
  return algorithm != Algorithm::automatic && entry_of(algorithm).needs == Needs::several_hosts;
}

bool has_algorithm(tutti_call_kind kind, Algorithm algorithm) {
  return algorithm != Algorithm::automatic && !is_unordered(kind) &&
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
          .maps_buffers = entry_of(algorithm).needs == Needs::mapped_buffers,
          .hosts = spans_hosts(algorithm) ? hosts.by_rank() : std::vector<int>()};
}

std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        int ranks) {
  return program::record_program(builtin_spec(kind, algorithm, ranks),
                                 [&](Builder& p) { write_builtin(p, kind, algorithm); });
}

std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        const Hosts& hosts) {
  return program::record_program(builtin_spec(kind, algorithm, hosts),
                                 [&](Builder& p) { write_builtin(p, kind, algorithm); });
}

void write_network_barrier(Builder& p, unsigned counter) { Placement(p).barrier(counter); }

void write_builtin(Builder& p, tutti_call_kind kind, Algorithm algorithm) {
  const Collective& collective = kCollectives[kind];
  // Each pair compares its counts on agreeing, and only then is the longest block known. Packets
  // alone can be filled without knowing it.
  if (collective.uneven && algorithm != Algorithm::packets) p.agree();
  entry_of(algorithm).record(p, collective);
}

}  // namespace tutti
