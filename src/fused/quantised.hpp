// Quantised collectives: their checked arguments, and the work that streams and graphs take.
#pragma once

#include <tutti/quantised.h>

#include <mutex>

#include "fused/measured_costs.hpp"
#include "tasks/work.hpp"

namespace tutti {

/// What a rank carries from call to call. The entries are in the order in which it encodes values.
struct QuantState {
  std::mutex in_use;
  uint64_t shape = 0;  ///< a digest of the call that they belong to
  std::vector<float> peaks;
  std::vector<float> errors;
};

/// An all_reduce, reduce_scatter or all_gather that sends blocks.
struct QuantisedCall {
  EvenCall plain;
  tutti_dtype format;
  unsigned flags;
  size_t block;
  size_t least_bytes;
  std::shared_ptr<QuantState> state;

  /// Throws if the quantisation's own arguments are bad, and fills in the default block.
  void check_options();
  /// Whether the plain call serves instead, being faster and exact.
  bool is_plain(const Communicator& communicator) const;
};

/// An all_reduce of the caller's own int8.
struct DequantisedCall {
  const void* in;
  void* out;
  size_t count;
  tutti_dtype dtype;  ///< of the output
  tutti_quant_scales scales;
};

/// These throw on a bad call, without telling the peers.
Composite make_composite(std::shared_ptr<Communicator> communicator,
                         std::shared_ptr<fused::Workspace> workspace, QuantisedCall call);
Composite make_composite(std::shared_ptr<Communicator> communicator,
                         std::shared_ptr<fused::Workspace> workspace, DequantisedCall call);

constexpr bool is_quantisable(tutti_dtype dtype) {
  return dtype == TUTTI_FLOAT32 || dtype == TUTTI_BFLOAT16 || dtype == TUTTI_FLOAT16;
}

/// "quantised all_reduce", and so on.
const char* quantised_name(tutti_call_kind kind);

}  // namespace tutti
