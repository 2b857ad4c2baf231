// ATB's matrix product fused with a collective.

#include "atb/membership.hpp"
#include "atb/operation.hpp"
#include "lcal/product.hpp"

using namespace atb;
using atb::infer::LinearParallelParam;
using Lcal::LcalType;

namespace tutti::cann {
namespace {

LcalType product_type(const LinearParallelParam& param) {
  constexpr std::array kTypes = {LcalType::MATMUL_ALL_REDUCE, LcalType::MATMUL_REDUCE_SCATTER,
                                 LcalType::ALL_GATHER_MATMUL, LcalType::PURE_MATMUL,
                                 LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER};
  if (param.type < 0 || param.type >= LinearParallelParam::MAX) {
    fail_argument("{} is not a ParallelType.", static_cast<int>(param.type));
  }
  if (static_cast<size_t>(param.type) >= kTypes.size()) {
    fail_unsupported("a mixture-of-experts LinearParallel",
                     "Use AllToAllV and a product for each expert.");
  }
  if (param.quantType != LinearParallelParam::QUANT_TYPE_UNQUANT) {
    fail_unsupported("a quantised LinearParallel", "Pass fp16, bf16 or fp32 tensors.");
  }
  if (param.keepIntermediate && param.type != LinearParallelParam::ALL_GATHER_LINEAR) {
    fail_argument("keepIntermediate is for ALL_GATHER_LINEAR alone.");
  }
  return kTypes[param.type];
}

// A pure product involves nobody else.
Membership members_of(LinearParallelParam param) {
  if (param.backend == "lcoc") param.backend = "lccl";
  if (param.backend == "mc2") param.backend = "hccl";
  if (param.backend != "hccl" && param.backend != "lccl") {
    fail_argument("the backend is \"{}\", but must be hccl, lccl, lcoc or mc2.", param.backend);
  }
  if (param.type == LinearParallelParam::PURE_LINEAR) return {.size = 1};
  return Membership::of(param);
}

tutti_dtype dtype_of(const Descs& in) {
  for (const TensorDesc& desc : in) {
    check_format(desc);
    if (desc.dtype != in[0].dtype)
      fail_with(ERROR_INVALID_TENSOR_DTYPE, "the inputs differ in type.");
  }
  if (in[0].dtype == ACL_FLOAT16) return TUTTI_FLOAT16;
  if (in[0].dtype == ACL_BF16) return TUTTI_BFLOAT16;
  if (in[0].dtype == ACL_FLOAT) return TUTTI_FLOAT32;
  fail_with(ERROR_INVALID_TENSOR_DTYPE, "the inputs have type {}. Pass fp16, bf16 or fp32.",
            static_cast<int>(in[0].dtype));
}

}  // namespace

template <>
class OperationOf<LinearParallelParam> final : public BuiltIn {
 public:
  const LinearParallelParam& param() const { return param_; }
  void configure(const LinearParallelParam& param) {
    const LcalType type = product_type(param);
    Membership members = members_of(param);
    param_ = LinearParallelParam(param);
    members_ = std::move(members);
    type_ = type;
  }

  std::string GetName() const override { return "LinearParallelOperation"; }
  uint32_t GetInputNum() const override { return param_.hasResidual ? 3 : 2; }
  uint32_t GetOutputNum() const override { return param_.keepIntermediate ? 2 : 1; }

 private:
  /// All of x's dimensions but the last count as rows.
  tutti_product product_of(const Descs& in) const {
    const tutti_dtype dtype = dtype_of(in);
    if (param_.outDataType != ACL_DT_UNDEFINED && param_.outDataType != in[0].dtype) {
      fail_unsupported("an outDataType unlike the inputs'", "Leave it undefined.");
    }
    const Dims& x = in[0].shape;
    const Dims& weight = in[1].shape;
    if (x.dimNum < 2 || weight.dimNum != 2) {
      fail_with(ERROR_INVALID_TENSOR_DIM_NUM,
                "x and the weight have {} and {} dimensions, but need at least 2 and exactly 2.",
                x.dimNum, weight.dimNum);
    }
    const auto k = static_cast<size_t>(weight.dims[param_.transWeight ? 1 : 0]);
    const auto n = static_cast<size_t>(weight.dims[param_.transWeight ? 0 : 1]);
    if (static_cast<size_t>(x.dims[x.dimNum - 1]) != k) {
      fail_with(ERROR_INVALID_TENSOR_DIM,
                "x has rows of {} elements, but the weight takes {}. Check transWeight.",
                x.dims[x.dimNum - 1], k);
    }
    if (param_.hasResidual && Utils::GetTensorNumel(in[2]) != n) {
      fail_with(ERROR_INVALID_TENSOR_DIM, "the residual has {} elements, but must have {}.",
                Utils::GetTensorNumel(in[2]), n);
    }
    return {
        sizeof(tutti_product), dtype, param_.transWeight, Utils::GetTensorNumel(in[0]) / k, k, n};
  }

  Descs infer(const Descs& in) const override {
    const tutti_product product = product_of(in);
    TensorDesc rows = in[0];
    int64_t& first = rows.shape.dims[0];
    if (type_ == LcalType::ALL_GATHER_MATMUL) first *= members_.size;
    if (type_ == LcalType::MATMUL_REDUCE_SCATTER) {
      first = share_of(first, members_.size, "the first dimension");
    }
    Descs out(GetOutputNum(), rows);
    out[0].shape.dims[rows.shape.dimNum - 1] = static_cast<int64_t>(product.n);
    return out;
  }

  tutti_product checked_product(const VariantPack& pack) const {
    const Descs in = descs_of(pack.inTensors);
    const Descs expected = infer(in);
    for (size_t i = 0; i < expected.size(); ++i) check_output(pack.outTensors[i].desc, expected[i]);
    return product_of(in);
  }

  std::shared_ptr<Communicator> communicator() {
    return type_ != LcalType::PURE_MATMUL ? members_.communicator() : nullptr;
  }

  uint64_t set_up(const VariantPack& pack, Context&) override {
    const tutti_product product = checked_product(pack);
    const char* library = nullptr;
    check(tutti_matmul_library(&library));
    communicator();
    return product_workspace(type_, product, members_.size);
  }

  void execute(const VariantPack& pack, std::span<uint8_t> workspace, Context& context) override {
    const std::shared_ptr<Communicator> comm = communicator();
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    tutti_product product = or_refuse_product(comm.get(), *stream, [&] {
      const tutti_product checked = checked_product(pack);
      if (const size_t needed = product_workspace(type_, checked, members_.size);
          workspace.size() < needed) {
        fail_with(ERROR_INVALID_WORKSPACE_SIZE, "the workspace has {} bytes, but needs {}.",
                  workspace.size(), needed);
      }
      return checked;
    });
    product.a = pack.inTensors[0].deviceData;
    product.weight = pack.inTensors[1].deviceData;
    if (param_.hasResidual) product.bias = pack.inTensors[2].deviceData;
    product.out = pack.outTensors[0].deviceData;
    if (param_.keepIntermediate) product.gathered = pack.outTensors[1].deviceData;
    queue_product(type_, comm.get(), *stream, product, workspace.data());
  }

  LinearParallelParam param_;
  Membership members_{};
  LcalType type_{};
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(LinearParallelParam);
