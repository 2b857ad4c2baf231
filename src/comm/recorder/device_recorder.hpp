#pragma once

#include "comm/calls/call.hpp"
#include "transport/recorder_state.hpp"

namespace tutti {

/// A device call's signature, as the flight recorder has it.
uint64_t device_signature(const Call& call);

/// Enters a call that has been queued on a CUDA stream. One thread at a time may.
void record_device_call(RecorderState& recorder_state, const Call& call);

}  // namespace tutti
