#pragma once

#include "fused/quantised.hpp"
#include "fused/quantised_pipeline.hpp"

namespace tutti::quantised {

/// Runs a call on which the ranks have agreed. Its state, if it has one, is this thread's to use.
void send_blocks(Pipeline& pipeline, const QuantisedCall& call);

}  // namespace tutti::quantised
