// ATB's matrix products: alone, and fused with a collective.

#include "atb/membership.hpp"
#include "atb/operation.hpp"
#include "lcal/product.hpp"

using namespace atb;
using atb::infer::LinearParallelParam;
using atb::infer::LinearParam;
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
  check_alike(in);
  if (in[0].dtype == ACL_FLOAT16) return TUTTI_FLOAT16;
  if (in[0].dtype == ACL_BF16) return TUTTI_BFLOAT16;
  if (in[0].dtype == ACL_FLOAT) return TUTTI_FLOAT32;
  fail_with(ERROR_INVALID_TENSOR_DTYPE, "the inputs have type {}. Pass fp16, bf16 or fp32.",
            static_cast<int>(in[0].dtype));
}

/// Of x, the weight and any bias. All of x's dimensions but the last count as rows. `flags` names
/// the parameters that say what is transposed.
tutti_product product_of_tensors(const Descs& in, bool transposed, const char* flags) {
  const tutti_dtype dtype = dtype_of(in);
  const Dims& x = in[0].shape;
  const Dims& weight = in[1].shape;
  if (x.dimNum < 2 || weight.dimNum != 2) {
    fail_with(ERROR_INVALID_TENSOR_DIM_NUM,
              "x and the weight have {} and {} dimensions, but need at least 2 and exactly 2.",
              x.dimNum, weight.dimNum);
  }
  const auto k = static_cast<size_t>(weight.dims[transposed ? 1 : 0]);
  const auto n = static_cast<size_t>(weight.dims[transposed ? 0 : 1]);
  if (static_cast<size_t>(x.dims[x.dimNum - 1]) != k) {
    fail_with(ERROR_INVALID_TENSOR_DIM,
              "x has rows of {} elements, but the weight takes {}. Check {}.", x.dims[x.dimNum - 1],
              k, flags);
  }
  if (in.size() == 3 && Utils::GetTensorNumel(in[2]) != n) {
    fail_with(ERROR_INVALID_TENSOR_DIM, "the bias or residual has {} elements, but must have {}.",
              Utils::GetTensorNumel(in[2]), n);
  }
  return {sizeof(tutti_product), dtype, transposed, Utils::GetTensorNumel(in[0]) / k, k, n};
}

void point_at(const VariantPack& pack, tutti_product& product) {
  product.a = pack.inTensors[0].deviceData;
  product.weight = pack.inTensors[1].deviceData;
  if (pack.inTensors.size() == 3) product.bias = pack.inTensors[2].deviceData;
  product.out = pack.outTensors[0].deviceData;
  if (pack.outTensors.size() == 2) product.gathered = pack.outTensors[1].deviceData;
}

/// So that Setup is where a missing library shows.
void load_matrix_library() {
  const char* library = nullptr;
  check(tutti_matmul_library(&library));
}

void check_workspace(std::span<uint8_t> workspace, size_t needed) {
  if (workspace.size() >= needed) return;
  fail_with(ERROR_INVALID_WORKSPACE_SIZE, "the workspace has {} bytes, but needs {}.",
            workspace.size(), needed);
}

}  // namespace

template <>
class OperationOf<LinearParam> final : public BuiltIn {
 public:
  const LinearParam& param() const { return param_; }
  void configure(const LinearParam& param) {
    if (param.outDataType != ACL_DT_UNDEFINED || param.quantMode != LinearParam::QUANT_UNDEFINED) {
      fail_unsupported("a Linear with an outDataType or a quantMode",
                       "Leave both undefined, and pass fp16, bf16 or fp32 tensors.");
    }
    if (param.enAccum) fail_unsupported("enAccum", "Follow the Linear with an ELEWISE_ADD.");
    if (param.matmulType != LinearParam::MATMUL_UNDEFINED) {
      fail_unsupported("a Linear with a matmulType", "Leave it undefined.");
    }
    param_ = param;
  }

  std::string GetName() const override { return "LinearOperation"; }
  uint32_t GetInputNum() const override { return param_.hasBias ? 3 : 2; }
  uint32_t GetOutputNum() const override { return 1; }

 private:
  /// The inputs, with x as it is after any transposition.
  Descs upright(Descs in) const {
    Dims& x = in[0].shape;
    if (param_.transposeA && x.dimNum >= 2) std::swap(x.dims[x.dimNum - 2], x.dims[x.dimNum - 1]);
    return in;
  }

  tutti_product product_of(const Descs& in) const {
    return product_of_tensors(upright(in), param_.transposeB, "transposeA and transposeB");
  }

  Descs infer(const Descs& in) const override {
    TensorDesc out = upright(in)[0];
    out.shape.dims[out.shape.dimNum - 1] = static_cast<int64_t>(product_of(in).n);
    return {out};
  }

  uint64_t workspace_for(const VariantPack& pack) const {
    return param_.transposeA ? Utils::GetTensorSize(pack.inTensors[0]) : 0;
  }

  uint64_t set_up(const VariantPack& pack, Context&) override {
    check_outputs(pack);
    load_matrix_library();
    return workspace_for(pack);
  }

  void execute(const VariantPack& pack, std::span<uint8_t> workspace, Context& context) override {
    check_outputs(pack);
    check_workspace(workspace, workspace_for(pack));
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    declare(*stream, pack, std::array{"x", "the weight", "the bias"},
            workspace.first(workspace_for(pack)));
    tutti_product product = product_of(descs_of(pack.inTensors));
    point_at(pack, product);
    if (param_.transposeA) {
      const Dims& x = pack.inTensors[0].desc.shape;
      const auto rows = static_cast<size_t>(x.dims[x.dimNum - 1]);
      queue_transposition(*stream, workspace.data(), product.a, product.dtype, product.m / rows,
                          rows, product.k);
      product.a = workspace.data();
    }
    check(tutti_matmul(&product, stream->for_declared()));
  }

  LinearParam param_;
};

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
  tutti_product product_of(const Descs& in) const {
    if (param_.outDataType != ACL_DT_UNDEFINED && param_.outDataType != in[0].dtype) {
      fail_unsupported("an outDataType unlike the inputs'", "Leave it undefined.");
    }
    return product_of_tensors(in, param_.transWeight, "transWeight");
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
    check_outputs(pack);
    return product_of(descs_of(pack.inTensors));
  }

  std::shared_ptr<Communicator> communicator() {
    return type_ != LcalType::PURE_MATMUL ? members_.communicator() : nullptr;
  }

  uint64_t set_up(const VariantPack& pack, Context&) override {
    const tutti_product product = checked_product(pack);
    load_matrix_library();
    communicator();
    return product_workspace(type_, product, members_.size);
  }

  void execute(const VariantPack& pack, std::span<uint8_t> workspace, Context& context) override {
    const std::shared_ptr<Communicator> comm = communicator();
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    tutti_product product = or_refuse_product(comm.get(), *stream, [&] {
      const tutti_product checked = checked_product(pack);
      check_workspace(workspace, product_workspace(type_, checked, members_.size));
      return checked;
    });
    point_at(pack, product);
    queue_product(type_, comm.get(), *stream, product, workspace.data());
  }

  LinearParallelParam param_;
  Membership members_{};
  LcalType type_{};
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(LinearParallelParam);
TUTTI_ATB_OPERATION(LinearParam);
