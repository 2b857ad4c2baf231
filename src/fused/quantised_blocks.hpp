#pragma once

#include "fused/quantised.hpp"
#include "fused/quantised_steps.hpp"

namespace tutti::quantised {

/// Runs a call on which the ranks have agreed. Its state, if it has one, is this thread's to use.
void send_blocks(QuantisedSteps& steps, const QuantisedCall& call);

}  // namespace tutti::quantised
