#include <lcoc.h>

#include <algorithm>

#include "lcal/lcal_rank.hpp"
#include "lcal/product.hpp"

using namespace tutti::cann;

namespace Lcal {
namespace {

using Element = uint16_t;  // both types are 16 bits wide

LcalRank& rank_of(LcalComm* comm) {
  if (comm == nullptr) fail_with(LCAL_ERROR_NOT_INITIALIZED, "the LcalComm is null.");
  return LcalRank::of(*comm);
}

bool gathers(LcalType type) {
  return type == LcalType::ALL_GATHER_MATMUL || type == LcalType::ALL_GATHER_MATMUL_V2;
}

void check_params(LcalType type, const CoCParamDesc& desc, int ranks) {
  if ((type < LcalType::PURE_MATMUL || type > LcalType::ALL_GATHER_MATMUL_V2) &&
      type != LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER) {
    fail_argument("the LcalType {} is not a matrix product.", static_cast<int>(type));
  }
  if (desc.dataTypeDesc != FP16FP16_FP32_FP16 && desc.dataTypeDesc != BF16BF16_FP32_BF16) {
    fail_unsupported("this dataTypeDesc", "Pass FP16FP16_FP32_FP16 or BF16BF16_FP32_BF16.");
  }
  if (desc.op != HCCL_REDUCE_SUM) fail_unsupported("this op", "Pass HCCL_REDUCE_SUM.");
  const auto& [batch, m, k, n, trans_a, trans_b, biased] = desc.mmInfo;
  const double largest =
      1.0 * batch * std::max({1.0 * m * k * ranks, 1.0 * m * n * ranks, 1.0 * k * n});
  if (std::min({batch, m, k, n}) < 1 || largest > 0x1p48) {
    fail_argument(
        "batchSize, m, k and n are {}, {}, {} and {}, but must be positive and fit in memory.",
        batch, m, k, n);
  }
  if (type == LcalType::MATMUL_REDUCE_SCATTER && m % ranks != 0) {
    fail_argument("m is {}, which does not make {} equal parts.", m, ranks);
  }
}

tutti_product product_of(const CoCParamDesc& desc) {
  const MatMulInfo& info = desc.mmInfo;
  return {.struct_size = sizeof(tutti_product),
          .dtype = desc.dataTypeDesc == FP16FP16_FP32_FP16 ? TUTTI_FLOAT16 : TUTTI_BFLOAT16,
          .transposed = info.transB,
          .m = static_cast<size_t>(info.m),
          .k = static_cast<size_t>(info.k),
          .n = static_cast<size_t>(info.n)};
}

/// The workspace starts with room for a transposed matrixA.
size_t transposed_bytes(const MatMulInfo& info) {
  return info.transA ? info.m * info.k * sizeof(Element) : 0;
}

size_t workspace_bytes(LcalType type, const CoCParamDesc& desc, int ranks) {
  return transposed_bytes(desc.mmInfo) + product_workspace(type, product_of(desc), ranks);
}

}  // namespace

int Lcoc::SetParam(LcalType lcalType, const CoCTiling& /*hints*/, const CoCParamDesc& paramDesc) {
  return lcal([&] {
    check_params(lcalType, paramDesc, rank_of(comm_).communicator().size());
    type_ = lcalType;
    desc_ = paramDesc;
  });
}

int64_t Lcoc::GetWorkspaceSize() {
  return type_ == LcalType{} ? 0 : workspace_bytes(type_, desc_, comm_->GetRankSize());
}

int Lcoc::Launch(LcalType type, const CoCInputPkg& in, const CoCOutputPkg& out, void* workspace,
                 aclrtStream handle) const {
  return lcal([&] {
    LcalRank& rank = rank_of(comm_);
    const int ranks = rank.communicator().size();
    const Communicator* comm = type != LcalType::PURE_MATMUL ? &rank.communicator() : nullptr;
    const std::shared_ptr<Stream> stream = Stream::of(handle);
    const MatMulInfo& info = desc_.mmInfo;
    tutti_product product = product_of(desc_);
    or_refuse_product(comm, *stream, [&] {
      if (type != type_ && !(gathers(type) && gathers(type_))) {
        fail_argument("SetParam has not been called with this product's LcalType, which is {}.",
                      static_cast<int>(type));
      }
      if (in.matrixA == nullptr) fail_null("matrixA");
      if (in.matrixB == nullptr) fail_null("matrixB");
      if (info.withBias && in.bias == nullptr) fail_null("bias");
      if (out.output == nullptr) fail_null("output");
      if (workspace == nullptr && workspace_bytes(type, desc_, ranks) != 0) fail_null("workspace");
      product.a = in.matrixA;
      product.weight = in.matrixB;
      if (info.withBias) product.bias = in.bias;
      product.out = out.output;
      if (gathers(type)) product.gathered = out.midOutput;
      use_product(type, ranks, *stream, product,
                  {"the workspace", workspace, workspace_bytes(type, desc_, ranks), true},
                  info.batchSize);
    });

    const size_t m = product.m, k = product.k, n = product.n;
    const size_t out_rows = gathers(type)                             ? m * ranks
                            : type == LcalType::MATMUL_REDUCE_SCATTER ? m / ranks
                                                                      : m;
    for (int64_t item = 0; item < info.batchSize; ++item) {
      const auto at = [&](void* batch, size_t length) {
        return static_cast<Element*>(batch) + item * length;
      };
      product.a = at(in.matrixA, m * k);
      product.weight = at(in.matrixB, k * n);
      product.out = at(out.output, out_rows * n);
      if (gathers(type) && out.midOutput != nullptr)
        product.gathered = at(out.midOutput, out_rows * k);
      if (info.transA) {
        queue_transposition(*stream, workspace, product.a, product.dtype, 1, m, k);
        product.a = workspace;
      }
      queue_product(type, comm, *stream, product,
                    static_cast<char*>(workspace) + transposed_bytes(info));
    }
    run_on(stream->for_declared(), [kept = rank.shared_from_this()] { kept->refresh(); });
  });
}

int Lcoc::MatmulAllReduce(CoCInputPkg in, CoCOutputPkg out, void* workspace, aclrtStream stream) {
  return Launch(LcalType::MATMUL_ALL_REDUCE, in, out, workspace, stream);
}

int Lcoc::MatmulReduceScatter(CoCInputPkg in, CoCOutputPkg out, void* workspace,
                              aclrtStream stream) {
  return Launch(LcalType::MATMUL_REDUCE_SCATTER, in, out, workspace, stream);
}

int Lcoc::AllGatherMatmul(CoCInputPkg in, CoCOutputPkg out, void* workspace, aclrtStream stream) {
  return Launch(LcalType::ALL_GATHER_MATMUL, in, out, workspace, stream);
}

int Lcoc::AllGatherMatmulV2(CoCInputPkg in, CoCOutputPkg out, void* workspace, aclrtStream stream) {
  return Launch(LcalType::ALL_GATHER_MATMUL_V2, in, out, workspace, stream);
}

int Lcoc::PureMatmul(CoCInputPkg in, CoCOutputPkg out, void* workspace, aclrtStream stream) {
  return Launch(LcalType::PURE_MATMUL, in, out, workspace, stream);
}

int Lcoc::AllGatherMatmulReduceScatter(CoCInputPkg in, CoCOutputPkg out, void* workspace,
                                       aclrtStream stream) {
  return Launch(LcalType::ALL_GATHER_MATMUL_REDUCE_SCATTER, in, out, workspace, stream);
}

}  // namespace Lcal
