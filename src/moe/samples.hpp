// Routings for the checker, since a program of dispatch or combine does what its routing says.
#pragma once

#include "check/check.hpp"
#include "moe/schedule.hpp"

namespace tutti::moe {

/// Ranks differ in their tokens, experts and alignment, and may have none of the first two. Seeds
/// take turns between even choices, choices with gaps and repeats, and all on one expert.
Choices sample_choices(int ranks, uint64_t seed);

/// The call on all ranks, with each one's table of moves and what each row of its output should be.
check::Scenario scenario_of(const Shape& shape, const Choices& choices, const Hosts& hosts,
                            size_t stage_bytes);

/// Checks `kind` on so many sampled routings in a row, in several types and with short slots.
check::Report check_samples(tutti_call_kind kind, const Hosts& hosts, uint64_t samples);

}  // namespace tutti::moe
