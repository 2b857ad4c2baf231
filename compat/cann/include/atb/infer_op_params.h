// The compute and the communication operations. Tensors are ND.
#pragma once

#include <atb/types.h>

namespace atb {
namespace infer {

/// x -> the same shape, or x, y -> their broadcast shape. docs/atb.md has the types.
struct TUTTI_CANN_API ElewiseParam {
  enum ElewiseType : int {
    ELEWISE_UNDEFINED = 0,
    ELEWISE_CAST = 1,
    ELEWISE_MULS = 2,
    ELEWISE_ADD = 8,
    ELEWISE_MUL = 9,
    ELEWISE_REALDIV = 10,
    ELEWISE_SUB = 15,
  };
  /// None of these types reads it.
  struct QuantParam {
    float inputScale = 1.0F;
    bool asymmetric = false;
    int inputOffset = 0;
  };
  struct MulsParam {
    float varAttr = 0.0F;  ///< the factor
  };

  ElewiseType elewiseType = ELEWISE_UNDEFINED;
  QuantParam quantParam = {};
  MulsParam mulsParam = {};
  aclDataType outTensorType = ACL_DT_UNDEFINED;  ///< for ELEWISE_CAST
  uint8_t rsv[8] = {0};
};

/// x [..., m, k], weight [k, n], bias [n] -> [..., m, n], all of fp16, bf16 or fp32. The four
/// fields after hasBias must keep their defaults.
struct TUTTI_CANN_API LinearParam {
  enum MatmulType : int { MATMUL_UNDEFINED = 0, MATMUL_EIN_SUM };
  enum QuantMode : int { QUANT_UNDEFINED = 0 };

  bool transposeA = false;  ///< x is [..., k, m]
  bool transposeB = true;   ///< the weight is [n, k]
  bool hasBias = true;
  aclDataType outDataType = ACL_DT_UNDEFINED;
  bool enAccum = false;
  MatmulType matmulType = MATMUL_UNDEFINED;
  QuantMode quantMode = QUANT_UNDEFINED;
  uint8_t rsv[16] = {0};
};

// The rest communicate tensors of fp16, bf16, fp32, or int8 to int64, among N ranks.

enum CommMode : int { COMM_UNDEFINED = -1, COMM_MULTI_PROCESS = 0, COMM_MULTI_THREAD = 1 };

// A macro and not a base class, so that designated initialisers can name these fields.
// With a null hcclComm, the library makes one communicator for each backend and commDomain.
#define TUTTI_ATB_COMM_FIELDS(default_backend) \
  int rank = 0;                                \
  int rankSize = 0;                            \
  int rankRoot = 0;                            \
  std::string backend = default_backend;       \
  HcclComm hcclComm = nullptr;                 \
  CommMode commMode = COMM_MULTI_PROCESS;      \
  std::string rankTableFile;                   \
  std::string commDomain

/// x -> the same shape. With a quantType: int8 x [..., n], fp16 scale ([1], or per channel [n] or
/// [1, n]), fp16 offset [1] -> the fp16 sum of (x + offset) * scale. n is a multiple of 16.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI AllReduceParam {
  enum QuantType : int {
    QUANT_TYPE_UNQUANT = 0,
    QUANT_TYPE_UNDEFINED = 0,
    QUANT_TYPE_PER_TENSOR,
    QUANT_TYPE_PER_CHANNEL,
    QUANT_TYPE_MAX,
  };

  TUTTI_ATB_COMM_FIELDS("hccl");
  std::string allReduceType = "sum";  ///< or prod, max, min
  QuantType quantType = QUANT_TYPE_UNQUANT;
  aclDataType outDataType = ACL_DT_UNDEFINED;
  uint8_t rsv[64] = {0};
};

/// x -> [N, ...x].
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI AllGatherParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  uint8_t rsv[64] = {0};
};

/// [N * n, ...] -> [n, ...].
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI ReduceScatterParam {
  TUTTI_ATB_COMM_FIELDS("lccl");
  std::string reduceType = "sum";  ///< or max, min
  uint8_t rsv[64] = {0};
};

/// The x of rankRoot -> the same shape.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI BroadcastParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  uint8_t rsv[64] = {0};
};

/// x in N equal parts -> the same shape.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI AllToAllParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  bool transpose = false;  ///< the parts are slices of the last dimension
  uint8_t rsv[64] = {0};
};

/// x -> [1, sum(recvCounts)].
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI AllToAllVParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  std::vector<int64_t> sendCounts;
  std::vector<int64_t> sdispls;
  std::vector<int64_t> recvCounts;
  std::vector<int64_t> rdispls;
  uint8_t rsv[64] = {0};
};

/// x, and no output.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI SendParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  uint32_t destRank = 1;
  uint8_t rsv[64] = {0};
};

/// x, which gives only the shape -> the message.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI RecvParam {
  TUTTI_ATB_COMM_FIELDS("hccl");
  uint32_t srcRank = 1;
  uint8_t rsv[64] = {0};
};

/// A matrix product fused with a collective. The quantised and the mixture-of-experts types are
/// not supported.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI LinearParallelParam {
  enum ParallelType : int {
    UNDEFINED = -1,
    LINEAR_ALL_REDUCE = 0,
    LINEAR_REDUCE_SCATTER,
    ALL_GATHER_LINEAR,
    PURE_LINEAR,
    ALL_GATHER_LINEAR_REDUCE_SCATTER,
    ALLTOALLVC_ALL_GATHER_GMM,
    GMM_REDUCE_SCATTER_ALLTOALLVC,
    MAX,
  };
  enum QuantType : int {
    QUANT_TYPE_UNQUANT = -1,
    QUANT_TYPE_UNDEFINED = -1,
    QUANT_TYPE_PER_TENSOR = 0,
    QUANT_TYPE_PER_CHANNEL,
    QUANT_TYPE_PER_GROUP,
    QUANT_TYPE_PER_TOKEN,
    QUANT_TYPE_MAX,
  };

  TUTTI_ATB_COMM_FIELDS("hccl");
  ParallelType type = LINEAR_ALL_REDUCE;
  bool transWeight = true;
  bool hasResidual = false;
  bool keepIntermediate = false;
  QuantType quantType = QUANT_TYPE_UNQUANT;
  int32_t quantGroupSize = 0;
  aclDataType outDataType = ACL_DT_UNDEFINED;
  uint8_t rsv[64] = {0};
};

#undef TUTTI_ATB_COMM_FIELDS

}  // namespace infer
}  // namespace atb
