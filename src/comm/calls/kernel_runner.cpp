#include "comm/calls/kernel_runner.hpp"

#include <utility>

namespace tutti {

void KernelRunner::post(Operation& launch) {
  if (idle_.empty()) idle_.emplace_back();
  // Listed first, so that a failure to start reaches it.
  running_.splice(running_.end(), idle_, idle_.begin());
  running_.back().launch = &launch;
  start(running_.back());
}

void KernelRunner::start(Slot& slot) {
  const Call& call = slot.launch->call;
  const Executable& executable = call.program->executable;
  if (!slot.engine) slot.engine = make_engine_();
  if (std::exchange(slot.loaded, &executable) != &executable) slot.registers = executable.registers;
  std::copy_n(call.tables.get(), call.count, slot.registers.data() + program::kFirstKernelArgument);
  slot.engine->load_kernel(executable, slot.registers.data());
}

bool KernelRunner::advance() {
  bool moved = false;
  for (auto next = running_.begin(); next != running_.end();) {
    const auto slot = next++;
    Operation& launch = *slot->launch;
    const Engine::State state = slot->engine->run(false);
    const uint64_t progress = slot->engine->progress();
    moved |=
        std::exchange(launch.progress, progress) != progress || state != Engine::State::blocked;
    launch.source = slot->engine->awaited();
    if (state != Engine::State::finished) continue;
    idle_.splice(idle_.begin(), running_, slot);
    finish_(launch);
  }
  return moved;
}

std::vector<Operation*> KernelRunner::pending() const {
  std::vector<Operation*> launches;
  for (const Slot& slot : running_) launches.push_back(slot.launch);
  return launches;
}

}  // namespace tutti
