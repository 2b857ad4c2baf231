// ATB's arithmetic on single elements. It runs on the stream's own thread.

#include <algorithm>
#include <array>

#include "atb/elements.hpp"
#include "atb/operation.hpp"

using namespace atb;
using atb::infer::ElewiseParam;

namespace tutti::cann {
namespace {

/// Counts from the last dimension. A shape has as many leading ones as it needs.
int64_t extent_from_end(const Dims& shape, size_t back) {
  return back < shape.dimNum ? shape.dims[shape.dimNum - 1 - back] : 1;
}

Dims broadcast_shape(const Dims& x, const Dims& y) {
  Dims both{.dimNum = std::max(x.dimNum, y.dimNum)};
  for (size_t back = 0; back < both.dimNum; ++back) {
    const int64_t of_x = extent_from_end(x, back);
    const int64_t of_y = extent_from_end(y, back);
    if (of_x != of_y && std::min(of_x, of_y) != 1) {
      fail_with(ERROR_INVALID_TENSOR_DIM,
                "the shapes {} and {} do not broadcast. Counted from the last, each pair of "
                "dimensions must be equal or hold a 1.",
                std::span(x.dims, x.dimNum), std::span(y.dims, y.dimNum));
    }
    both.dims[both.dimNum - 1 - back] = std::max(of_x, of_y);
  }
  return both;
}

/// Which element of `in` goes into element `index` of `out`.
size_t source_of(size_t index, const Dims& in, const Dims& out) {
  size_t source = 0;
  size_t stride = 1;
  for (size_t back = 0; back < in.dimNum; ++back) {
    source += index % extent_from_end(in, back) * stride;
    stride *= extent_from_end(in, back);
    index /= extent_from_end(out, back);
  }
  return source;
}

/// The output's last dimensions, as far as each input either has them all or repeats in them all.
struct Row {
  explicit Row(const VariantPack& pack) {
    const Dims& out = pack.outTensors[0].desc.shape;
    for (size_t back = 0; back < out.dimNum; ++back) {
      if (extent_from_end(out, back) == 1) continue;
      std::array<size_t, 2> here{};
      for (size_t in = 0; in < pack.inTensors.size(); ++in)
        here[in] = extent_from_end(pack.inTensors[in].desc.shape, back) != 1;
      if (length != 1 && here != steps) break;
      steps = here;
      length *= extent_from_end(out, back);
    }
  }

  size_t length = 1;
  std::array<size_t, 2> steps{};  ///< by input; 0 if it repeats
};

template <class Wide>
void combine_block(const ElewiseParam& param, std::span<Wide> x, const Wide* y) {
  // Unsigned, so that integers wrap.
  using Number = std::conditional_t<std::is_integral_v<Wide>, uint64_t, float>;
  const auto each = [&](auto function) {
    for (size_t at = 0; at < x.size(); ++at)
      x[at] = function(static_cast<Number>(x[at]), static_cast<Number>(y[at]));
  };
  if (param.elewiseType == ElewiseParam::ELEWISE_ADD) each(std::plus());
  if (param.elewiseType == ElewiseParam::ELEWISE_SUB) each(std::minus());
  if (param.elewiseType == ElewiseParam::ELEWISE_MUL) each(std::multiplies());
  if constexpr (std::is_floating_point_v<Wide>) {
    if (param.elewiseType == ElewiseParam::ELEWISE_REALDIV) each(std::divides());
    if (param.elewiseType == ElewiseParam::ELEWISE_MULS) {
      for (float& value : x) value *= param.mulsParam.varAttr;
    }
  }
}

// A block is read whole before it is written, so the output may be an input.
template <class Wide>
void compute_elewise(const ElewiseParam& param, const VariantPack& pack) {
  constexpr size_t kBlock = 512;
  std::array<std::array<Wide, kBlock>, 2> blocks{};
  const Tensor& out = pack.outTensors[0];
  const size_t count = Utils::GetTensorNumel(out);
  const Row row(pack);
  for (size_t done = 0; done < count;) {
    const size_t length = std::min(kBlock, row.length - done % row.length);
    for (size_t slot = 0; slot < pack.inTensors.size(); ++slot) {
      const Tensor& in = pack.inTensors[slot];
      load_elements<Wide>(in.desc.dtype, in.deviceData,
                          source_of(done, in.desc.shape, out.desc.shape), row.steps[slot],
                          {blocks[slot].data(), length});
    }
    combine_block<Wide>(param, {blocks[0].data(), length}, blocks[1].data());
    store_elements<Wide>(out.desc.dtype, out.deviceData, done, {blocks[0].data(), length});
    done += length;
  }
}

void check_in_place_or_apart(const Tensor& in, const Tensor& out) {
  const auto from = reinterpret_cast<uintptr_t>(in.deviceData);
  const auto to = reinterpret_cast<uintptr_t>(out.deviceData);
  const uint64_t read = Utils::GetTensorSize(in);
  const uint64_t written = Utils::GetTensorSize(out);
  if (from + read <= to || to + written <= from || (from == to && read == written)) return;
  fail_with(ERROR_INVALID_TENSOR_ADDR,
            "the output overlaps an input. It must have that input's address and size, or lie "
            "apart from it.");
}

}  // namespace

template <>
class OperationOf<ElewiseParam> final : public BuiltIn {
 public:
  const ElewiseParam& param() const { return param_; }
  void configure(const ElewiseParam& param) {
    using enum ElewiseParam::ElewiseType;
    constexpr std::array kKnown = {ELEWISE_CAST, ELEWISE_MULS,    ELEWISE_ADD,
                                   ELEWISE_MUL,  ELEWISE_REALDIV, ELEWISE_SUB};
    if (std::ranges::count(kKnown, param.elewiseType) == 0) {
      fail_argument("elewiseType is {}. Set it to ELEWISE_CAST, MULS, ADD, MUL, REALDIV or SUB.",
                    static_cast<int>(param.elewiseType));
    }
    if (param.elewiseType == ELEWISE_CAST && !is_float_type(param.outTensorType) &&
        !is_integer_type(param.outTensorType)) {
      fail_argument("outTensorType is {}. Cast to fp16, bf16, fp32, uint8, or int8 to int64.",
                    static_cast<int>(param.outTensorType));
    }
    param_ = param;
  }

  std::string GetName() const override { return "ElewiseOperation"; }
  uint32_t GetInputNum() const override {
    return is(ElewiseParam::ELEWISE_CAST) || is(ElewiseParam::ELEWISE_MULS) ? 1 : 2;
  }
  uint32_t GetOutputNum() const override { return 1; }

 private:
  bool is(ElewiseParam::ElewiseType type) const { return param_.elewiseType == type; }

  Descs infer(const Descs& in) const override {
    check_alike(in);
    TensorDesc out = in[0];
    const bool integers = !is(ElewiseParam::ELEWISE_MULS) && !is(ElewiseParam::ELEWISE_REALDIV);
    if (!is_float_type(out.dtype) && !(integers && is_integer_type(out.dtype))) {
      fail_with(ERROR_INVALID_TENSOR_DTYPE, "the inputs have type {}. Pass {}.",
                static_cast<int>(out.dtype),
                integers ? "fp16, bf16, fp32, uint8, or int8 to int64" : "fp16, bf16 or fp32");
    }
    if (is(ElewiseParam::ELEWISE_CAST)) out.dtype = param_.outTensorType;
    if (in.size() == 2) out.shape = broadcast_shape(in[0].shape, in[1].shape);
    check_desc(out);
    return {out};
  }

  uint64_t set_up(const VariantPack& pack, Context&) override {
    check_outputs(pack);
    return 0;
  }

  void execute(const VariantPack& pack, std::span<uint8_t>, Context& context) override {
    check_outputs(pack);
    for (const Tensor& in : pack.inTensors) check_in_place_or_apart(in, pack.outTensors[0]);
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    declare(*stream, pack, std::array{"x", "y"});
    const bool floats = is_float_type(pack.inTensors[0].desc.dtype);
    run_on(
        stream->for_declared(),
        std::bind_front(floats ? compute_elewise<float> : compute_elewise<int64_t>, param_, pack));
  }

  ElewiseParam param_;
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(ElewiseParam);
