#include "algorithms/catalog.hpp"

#include <fmt/format.h>

#include "algorithms/pipeline.hpp"
#include "algorithms/placement.hpp"
#include "base/error.hpp"

namespace tutti {

Algorithm parse_algorithm(std::string_view name) {
  for (size_t i = 0; i < kAlgorithmNames.size(); ++i) {
    if (name == kAlgorithmNames[i]) return static_cast<Algorithm>(i);
  }
  fail_argument("there is no algorithm \"{}\". Choose one of: {}.", name,
                fmt::join(kAlgorithmNames, ", "));
}

bool has_algorithm(tutti_call_kind kind, Algorithm algorithm) {
  const Pattern pattern = kCollectives[kind].pattern;
  if (algorithm == Algorithm::automatic || is_unordered(kind)) return false;
  if (pattern == Pattern::barrier)
    return algorithm == Algorithm::packets || algorithm == Algorithm::doubling;
  if (algorithm == Algorithm::doubling) return !kCollectives[kind].uneven;
  return algorithm != Algorithm::two_shot || pattern == Pattern::all_reduce ||
         pattern == Pattern::reduce;
}

size_t staging_slots(Algorithm algorithm) {
  if (algorithm == Algorithm::doubling) return kDoublingSlots;
  if (algorithm == Algorithm::direct) return kDirectSlots;
  return pipeline_slots(algorithm == Algorithm::two_shot ? 3 : 2);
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
          .maps_buffers = algorithm == Algorithm::zero_copy,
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
  if (algorithm == Algorithm::doubling) return record_doubling(p, collective);
  // On one host agreement is a barrier already, and every program ends with it at the latest.
  if (collective.pattern == Pattern::barrier) return;

  // Each pair compares its counts on agreeing, and only then is the longest block known. No rank
  // finishes before all have signalled, so all fail if any pair disagrees.
  if (collective.uneven) p.agree();

  if (algorithm == Algorithm::direct) {
    record_direct(p, collective);
  } else if (algorithm == Algorithm::zero_copy) {
    record_zero_copy(p, collective);
  } else if (algorithm == Algorithm::two_shot) {
    record_two_shot(p, collective);
  } else {
    using program::Space;
    record_one_shot(p, collective, algorithm == Algorithm::packets ? Space::packet : Space::stage);
  }
}

}  // namespace tutti
