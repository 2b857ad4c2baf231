// `tutti check --all`: which calls of the built-in algorithms are checked.
#pragma once

#include <functional>

#include "algorithms/selection.hpp"
#include "check/check.hpp"

namespace tutti::cli {

/// Both sides of each size at which the algorithm takes another path, in place and not.
std::vector<check::Scenario> builtin_scenarios(tutti_call_kind kind, Algorithm algorithm,
                                               const Hosts& hosts);

/// Each slot that a tuning table can give, at sizes up to the reuse of all slots.
std::vector<std::pair<Choice, check::Scenario>> tunable_scenarios(tutti_call_kind kind,
                                                                  const Hosts& hosts);

/// Of the collective's algorithms, those for one host or those for several.
std::vector<Algorithm> algorithms_of(tutti_call_kind kind, bool several_hosts);

/// On one host: 1 to 16, 31, 64 and 128.
std::vector<int> usual_rank_counts();
/// On several, as parse_layout reads them.
std::vector<std::string> usual_layouts();

inline constexpr uint64_t kSampledRoutings = 12;

/// Checks all algorithms of each collective, and dispatch and combine, on every core. Calls `done`
/// with the report of each collective and layout, from one thread at a time.
void check_builtins(std::vector<Hosts> layouts,
                    const std::function<void(tutti_call_kind, const check::Report&)>& done);

}  // namespace tutti::cli
