// Reading a peer's ordinary memory in one copy, where the system allows it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/published.hpp"

namespace tutti {

/// A process id means another process in another PID namespace, or after its owner has ended. So
/// every read also fetches a random word that only the right process has at that address.
struct ProcessProof {
  uint64_t pid;
  uint64_t address;
  uint64_t value;

  static ProcessProof mine();
};

/// Uses process_vm_readv with the rights that this process has anyway. It never asks for more.
class ProcessReader {
 public:
  /// The peer fills `proof` in before set-up ends.
  explicit ProcessReader(const AtomicWords<ProcessProof>& proof) : proof_(&proof) {}

  /// Probes at first. After any refusal it stays false.
  bool is_allowed() {
    return state_ == State::untried ? read(0, nullptr, 0) : state_ == State::allowed;
  }

  /// False if the system refused, which it may begin to do at any time. `to` then holds anything.
  bool read(uint64_t address, std::byte* to, size_t bytes);

 private:
  enum class State : uint8_t { untried, allowed, refused };

  const AtomicWords<ProcessProof>* proof_;
  State state_ = State::untried;
};

}  // namespace tutti
