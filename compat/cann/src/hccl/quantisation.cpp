#include "hccl/quantisation.hpp"

#include <comm_args.h>

namespace tutti::cann {
namespace {

using atb::infer::AllReduceParam;
using Lcal::ExtraFlag;

constexpr uint16_t kFloat16One = 0x3c00;

bool is_float(HcclDataType type) {
  return type == HCCL_DATA_TYPE_FP16 || type == HCCL_DATA_TYPE_BFP16 || type == HCCL_DATA_TYPE_FP32;
}

Call dequantised(Call call, HcclDataType output, const void* scale, size_t channels,
                 const void* offset) {
  call.type = output;
  call.scales = {sizeof(tutti_quant_scales), TUTTI_FLOAT16, channels, scale, offset,
                 offset != nullptr ? 1U : 0U};
  return call;
}

/// RESERVED if the flags name none.
HcclDataType output_in(uint32_t flags) {
  const bool half = (flags & ExtraFlag::QUANT_FP16) != 0;
  const bool single = (flags & ExtraFlag::QUANT_FP32) != 0;
  if (half && single) fail_argument("extraFlag has both QUANT_FP16 and QUANT_FP32. Set one.");
  if (half) return HCCL_DATA_TYPE_FP16;
  return single ? HCCL_DATA_TYPE_FP32 : HCCL_DATA_TYPE_RESERVED;
}

Call from_int8(const Call& call, HcclDataType flagged, const LcclScales& given) {
  if (call.kind != TUTTI_ALL_REDUCE) {
    fail_unsupported("ReduceScatter of int8 under QUANT_FP16 or QUANT_FP32",
                     "Use AllReduce, or clear the flag.");
  }
  const HcclDataType output = given.output != HCCL_DATA_TYPE_RESERVED ? given.output : flagged;
  if (call.type != HCCL_DATA_TYPE_INT8 || !is_float(output) || call.op != HCCL_REDUCE_SUM) {
    fail_argument(
        "a scale, an offset or another output type is for a sum of INT8 into FP16, BFP16 or FP32.");
  }
  if (flagged != HCCL_DATA_TYPE_RESERVED && flagged != output) {
    fail_argument("outputDataType contradicts the QUANT_FP16 or QUANT_FP32 in extraFlag.");
  }
  if (given.scale == nullptr ? given.scale_count != 0 : given.scale_count < 1) {
    fail_argument("scaleCount is {}, but must be positive with a scale, and 0 without.",
                  given.scale_count);
  }
  if (given.scale != nullptr) {
    return dequantised(call, output, given.scale, given.scale_count, given.offset);
  }
  Call unscaled = dequantised(call, output, &kFloat16One, 1, given.offset);
  unscaled.scale_is_ours = true;
  return unscaled;
}

}  // namespace

Call quantised_for_lccl(Call call, uint32_t flags, const LcclScales& scales,
                        tutti_quant_state* state) {
  const bool reduces = call.kind != TUTTI_ALL_GATHER;
  const HcclDataType flagged =
      reduces && call.type == HCCL_DATA_TYPE_INT8 ? output_in(flags) : HCCL_DATA_TYPE_RESERVED;
  if (flagged != HCCL_DATA_TYPE_RESERVED || scales.scale != nullptr || scales.scale_count != 0 ||
      scales.offset != nullptr ||
      (scales.output != HCCL_DATA_TYPE_RESERVED && scales.output != call.type)) {
    return from_int8(call, flagged, scales);
  }

  const bool delayed = (flags & ExtraFlag::QUANT_DELAY) != 0;
  const bool current = (flags & ExtraFlag::QUANT_CURRENT) != 0;
  if (delayed && current)
    fail_argument("extraFlag has both QUANT_DELAY and QUANT_CURRENT. Set one.");
  // The flags are the communicator's, so they leave alone what cannot be quantised.
  if ((delayed || current) && is_float(call.type) && call.op == HCCL_REDUCE_SUM) {
    call.blocks = {.struct_size = sizeof(tutti_quant_options),
                   .flags = delayed ? TUTTI_QUANT_DELAYED : 0,
                   .state = state};
  }
  return call;
}

void check_quantisation(const AllReduceParam& param) {
  if (param.quantType != AllReduceParam::QUANT_TYPE_PER_TENSOR &&
      param.quantType != AllReduceParam::QUANT_TYPE_PER_CHANNEL) {
    fail_argument("{} is not a QuantType.", static_cast<int>(param.quantType));
  }
  if (param.allReduceType != "sum" || param.outDataType != ACL_FLOAT16) {
    fail_argument("with a quantType, allReduceType must be sum and outDataType ACL_FLOAT16.");
  }
}

void check_quantised_inputs(const AllReduceParam& param, const atb::SVector<atb::TensorDesc>& in) {
  if (in[0].dtype != ACL_INT8 || in[1].dtype != ACL_FLOAT16 || in[2].dtype != ACL_FLOAT16) {
    fail_with(atb::ERROR_INVALID_TENSOR_DTYPE,
              "with a quantType, x must be int8, and the scale and the offset fp16.");
  }
  const auto last = [](const atb::Dims& shape) {
    return shape.dimNum == 0 ? 0 : shape.dims[shape.dimNum - 1];
  };
  const auto is_row_of = [&](const atb::Dims& shape, int64_t length) {
    return last(shape) == length &&
           (shape.dimNum == 1 || (shape.dimNum == 2 && shape.dims[0] == 1));
  };
  const int64_t width = last(in[0].shape);
  if (width == 0 || width % 16 != 0) {
    fail_with(atb::ERROR_INVALID_TENSOR_DIM,
              "the last dimension of x is {}, but must be a positive multiple of 16.", width);
  }
  const int64_t channels = param.quantType == AllReduceParam::QUANT_TYPE_PER_CHANNEL ? width : 1;
  if (!is_row_of(in[1].shape, channels) || !is_row_of(in[2].shape, 1)) {
    fail_with(atb::ERROR_INVALID_TENSOR_DIM,
              "the scale must have the shape [{0}] or [1, {0}], and the offset [1].", channels);
  }
}

Call quantised_for_atb(Call call, const atb::SVector<atb::Tensor>& in) {
  if (in[1].deviceData == nullptr || in[2].deviceData == nullptr) fail_null("the scale or offset");
  return dequantised(call, HCCL_DATA_TYPE_FP16, in[1].deviceData, atb::Utils::GetTensorNumel(in[1]),
                     in[2].deviceData);
}

}  // namespace tutti::cann
