// Which calls of the GPUs' programs `tutti check --all` checks.
#pragma once

#include "algorithms/catalog.hpp"
#include "check/scenario.hpp"

namespace tutti::cli {

/// `packets` is one-shot's program there, and zero-copy's is the CPU's.
inline constexpr std::array kPushedAlgorithms = {Algorithm::one_shot, Algorithm::two_shot};

/// Both sides of a chunk's length, and a call that uses each slot again, in place and not.
std::vector<check::Scenario> gpu_scenarios(tutti_call_kind kind, Algorithm algorithm, int ranks);

}  // namespace tutti::cli
