#include "transport/shm/process_reader.hpp"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "base/fork.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {
namespace {

struct RandomWord {
  uint64_t value = JobKey::random().words[0] | 1;
};

// A filter may answer a system call by killing the process, and nothing tells whether it would.
bool system_calls_are_filtered() { return prctl(PR_GET_SECCOMP) > 0; }

}  // namespace

ProcessProof ProcessProof::mine() {
  const uint64_t& word = per_process<RandomWord>().value;
  return {static_cast<uint64_t>(getpid()), reinterpret_cast<uintptr_t>(&word), word};
}

bool ProcessReader::read(uint64_t address, std::byte* to, size_t bytes) {
  const ProcessProof proof = proof_->load();
  uint64_t found = 0;
  const std::array<iovec, 2> here{{{to, bytes}, {&found, sizeof found}}};
  const std::array<iovec, 2> there{{{reinterpret_cast<void*>(address), bytes},
                                    {reinterpret_cast<void*>(proof.address), sizeof found}}};
  // The word comes last, so it also shows that the read was not cut short.
  const bool whole =
      state_ != State::refused && !system_calls_are_filtered() &&
      process_vm_readv(static_cast<pid_t>(proof.pid), here.data(), 2, there.data(), 2, 0) > 0 &&
      found == proof.value;
  state_ = whole ? State::allowed : State::refused;
  return whole;
}

}  // namespace tutti
