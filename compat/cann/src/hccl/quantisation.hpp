// What Lccl's flags and ATB's parameters ask of Tutti's quantised collectives.
#pragma once

#include <atb/atb_infer.h>

#include "hccl/call.hpp"

namespace tutti::cann {

/// The last four arguments of Lccl::AllReduce.
struct LcclScales {
  HcclDataType output = HCCL_DATA_TYPE_RESERVED;
  const void* scale = nullptr;
  int64_t scale_count = 0;
  const void* offset = nullptr;
};

/// `call`, as the QUANT bits of `flags` and `scales` would have it. `state` keeps delayed scales.
Call quantised_for_lccl(Call call, uint32_t flags, const LcclScales& scales,
                        tutti_quant_state* state);

// For an AllReduceParam whose quantType is set. The inputs are x, the scale and the offset.
void check_quantisation(const atb::infer::AllReduceParam& param);
void check_quantised_inputs(const atb::infer::AllReduceParam& param,
                            const atb::SVector<atb::TensorDesc>& in);
Call quantised_for_atb(Call call, const atb::SVector<atb::Tensor>& in);

}  // namespace tutti::cann
