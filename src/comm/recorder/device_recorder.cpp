#include "comm/recorder/device_recorder.hpp"

#include "comm/calls/signature.hpp"

namespace tutti {

uint64_t device_signature(const Call& call) {
  return Signature{
      .kind = call.kind, .dtype = call.dtype, .op = call.op, .peer = call.peer, .on_device = true}
      .word();
}

void record_device_call(RecorderState& recorder_state, const Call& call) {
  constexpr auto relaxed = std::memory_order_relaxed;
  DeviceState& device = recorder_state.device;
  const uint64_t calls = device.calls.load(relaxed);
  DeviceSlot& slot = device.ring[calls % device.ring.size()];
  slot.host_calls.store(recorder_state.calls.load(relaxed), relaxed);
  slot.signature.store(device_signature(call), relaxed);
  slot.count.store(call.launch.bytes / kDtypes[call.dtype].size, relaxed);
  device.bytes.fetch_add(std::max(call.launch.input.size(), call.launch.output.size()), relaxed);
  // Release, paired with the acquire in visit_newest_first(): the slot is whole.
  device.calls.store(calls + 1, std::memory_order_release);
}

}  // namespace tutti
