#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cli/bench/workload.hpp"
#include "method.hpp"

namespace tutti::bench {

inline constexpr size_t kMaxBytes = 64 << 20;

using Buffer = std::shared_ptr<void>;
using Call = std::function<void(int root)>;

/// A library with buffers of its own. Every reduction is a sum.
struct Contestant {
  std::string name;
  tutti_dtype dtype;  ///< float32 or bfloat16
  Buffer in;
  Buffer out;
  std::function<void()> line_up;
  /// The call that serves a workload; empty if the contestant has none. A broadcast's one buffer
  /// is `in` on the root and `out` elsewhere.
  std::function<Call(const Workload&, void* in, void* out)> prepare;
};

/// kMaxBytes of ordinary, page-aligned memory.
Buffer heap_buffer();

/// `contestant` outlives the trial.
Trial make_trial(const Contestant& contestant, const Workload& workload);

/// `name` is tutti[-shared][-bf16][:ALGORITHM]. Every rank calls.
Contestant tutti_contestant(const std::string& name, tutti_comm* world);

/// `name` is ccu, for aclrtMalloc buffers, or ccu-heap. Every rank calls.
Contestant ccu_contestant(const std::string& name, tutti_comm* world);

Contestant mpi_contestant();
Contestant floor_contestant(const std::string& name, bool shared);

}  // namespace tutti::bench
