// Matrix products fused with collectives.
#pragma once

#include <lcal_comm.h>

namespace Lcal {

enum CoCDataTypeDesc : int { FP16FP16_FP32_FP16 = 0, BF16BF16_FP32_BF16 = 1 };

struct MatMulInfo {
  int64_t batchSize = 1;
  int64_t m = 0;  ///< of this rank's matrixA
  int64_t k = 0;
  int64_t n = 0;
  bool transA = false;
  bool transB = false;
  bool withBias = false;
};

struct CoCParamDesc {
  CoCDataTypeDesc dataTypeDesc = FP16FP16_FP32_FP16;
  MatMulInfo mmInfo;
  HcclReduceOp op = HCCL_REDUCE_SUM;
};

/// Hints for the accelerator's tiling. Pass {}.
struct CoCTiling {};

struct CoCInputPkg {
  void* matrixA = nullptr;
  void* matrixB = nullptr;
  void* bias = nullptr;
};

struct CoCOutputPkg {
  void* output = nullptr;
  void* midOutput = nullptr;  ///< the gathered input
};

class TUTTI_CANN_API Lcoc {
 public:
  explicit Lcoc(LcalComm* comm) : comm_(comm) {}
  explicit Lcoc(LcalComm& comm) : comm_(&comm) {}

  /// `lcalType` names the one product that may then be called, any number of times.
  int SetParam(LcalType lcalType, const CoCTiling& tiling, const CoCParamDesc& paramDesc);
  /// In bytes. Where it is 0, the workspace may be null.
  int64_t GetWorkspaceSize();

  int MatmulAllReduce(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                      aclrtStream stream = nullptr);
  int MatmulReduceScatter(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                          aclrtStream stream = nullptr);
  int AllGatherMatmul(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                      aclrtStream stream = nullptr);
  int AllGatherMatmulV2(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                        aclrtStream stream = nullptr);
  int PureMatmul(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                 aclrtStream stream = nullptr);
  int AllGatherMatmulReduceScatter(CoCInputPkg inputPkg, CoCOutputPkg outputPkg, void* workspace,
                                   aclrtStream stream = nullptr);

 private:
  int Launch(LcalType type, const CoCInputPkg& in, const CoCOutputPkg& out, void* workspace,
             aclrtStream stream) const;

  LcalComm* comm_;
  LcalType type_{};
  CoCParamDesc desc_;
};

}  // namespace Lcal
