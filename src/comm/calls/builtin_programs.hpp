#pragma once

#include "algorithms/catalog.hpp"
#include "engine/executable.hpp"

namespace tutti {

/// One rank's parts of the built-in programs. Each is recorded at its first use, and then stays
/// where it is. Only the driver uses them.
class BuiltinPrograms {
 public:
  /// `topology` outlives it.
  BuiltinPrograms(const Topology& topology, int rank) : topology_(topology), rank_(rank) {}

  [[gnu::always_inline]] Executable& get(tutti_call_kind kind, Algorithm algorithm) {
    Executable& known = programs_[kind][static_cast<size_t>(algorithm)];
    if (known.part.code.empty()) [[unlikely]] {
      record(kind, algorithm);
    }
    return known;
  }

  /// A barrier between several hosts that touches no counter but `counter`, which is 0 or 1.
  Executable& network_barrier(unsigned counter);

 private:
  void record(tutti_call_kind kind, Algorithm algorithm);

  const Topology& topology_;
  int rank_;
  std::array<std::array<Executable, kAlgorithmNames.size()>, kKindNames.size()> programs_;
  std::array<Executable, 2> barriers_;
};

}  // namespace tutti
