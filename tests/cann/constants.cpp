// The published values and defaults of the interfaces. Compiling this file is the test.

#include <atb/atb_infer.h>
#include <lccl.h>
#include <lcoc.h>

#include <type_traits>

namespace {

/// Whether the values count up by one from `first`.
constexpr bool from(int first, auto... values) {
  return ((static_cast<int>(values) == first++) && ...);
}

// ACL
static_assert(ACL_SUCCESS == 0 && ACL_ERROR_INVALID_PARAM == 100000 &&
              ACL_ERROR_BAD_ALLOC == 200000);
static_assert(ACL_ERROR_NONE == 0 && ACL_ERROR_REPEAT_INITIALIZE == 100002);
static_assert(ACL_ERROR_RT_INVALID_DEVICEID == 107001 && ACL_ERROR_RT_WAIT_TIMEOUT == 107019);
static_assert(ACL_EVENT_SYNC == 1 && ACL_EVENT_TIME_LINE == 8);
static_assert(from(0, ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY,
                   ACL_MEM_MALLOC_NORMAL_ONLY));
static_assert(from(0, ACL_MEMCPY_HOST_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST,
                   ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEFAULT));
static_assert(from(-1, ACL_DT_UNDEFINED, ACL_FLOAT, ACL_FLOAT16, ACL_INT8, ACL_INT32, ACL_UINT8));
static_assert(from(6, ACL_INT16, ACL_UINT16, ACL_UINT32, ACL_INT64, ACL_UINT64, ACL_DOUBLE,
                   ACL_BOOL));
static_assert(ACL_RT_SUCCESS == 0 && ACL_ERROR_RT_FEATURE_NOT_SUPPORT == 207000 &&
              ACL_ERROR_RT_MEMORY_ALLOCATION == 207001);
static_assert(from(507046, ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, ACL_ERROR_RT_EVENT_SYNC_TIMEOUT));
static_assert(ACL_EVENT_CAPTURE_STREAM_PROGRESS == 2 && ACL_EVENT_EXTERNAL == 0x20 &&
              ACL_EVENT_IPC == 0x40);
static_assert(from(0, ACL_EVENT_RECORDED_STATUS_NOT_READY, ACL_EVENT_RECORDED_STATUS_COMPLETE));
static_assert(from(0, ACL_EVENT_WAIT_STATUS_COMPLETE, ACL_EVENT_WAIT_STATUS_NOT_READY));
static_assert(from(0, ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY));
static_assert(ACL_EVENT_WAIT_STATUS_RESERVED == 0xFFFF && ACL_STREAM_STATUS_RESERVED == 0xFFFF);
static_assert(from(0, ACL_CALLBACK_NO_BLOCK, ACL_CALLBACK_BLOCK));
static_assert(from(1, ACL_STREAM_FAST_LAUNCH, ACL_STREAM_FAST_SYNC));
static_assert(from(0, ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE));
static_assert(from(3, ACL_MEM_MALLOC_HUGE_FIRST_P2P, ACL_MEM_MALLOC_HUGE_ONLY_P2P,
                   ACL_MEM_MALLOC_NORMAL_ONLY_P2P));
static_assert(ACL_MEM_TYPE_LOW_BAND_WIDTH == 0x100 && ACL_MEM_TYPE_HIGH_BAND_WIDTH == 0x1000);
static_assert(from(0, ACL_DDR_MEM, ACL_HBM_MEM) && ACL_HBM_MEM_HUGE == 4);
static_assert(from(0, ACL_MEM_LOCATION_TYPE_HOST, ACL_MEM_LOCATION_TYPE_DEVICE,
                   ACL_MEM_LOCATION_TYPE_UNREGISTERED));
static_assert(ACL_MEM_HANDLE_TYPE_NONE == 0 && ACL_MEM_ALLOCATION_TYPE_PINNED == 0);
static_assert(from(0, ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM,
                   ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED));
static_assert(from(0, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
                   ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
static_assert(from(0, ACL_RT_OVERFLOW_MODE_SATURATION, ACL_RT_OVERFLOW_MODE_INFNAN));
static_assert(offsetof(aclrtPhysicalMemProp, location) == 12 && sizeof(aclrtPhysicalMemProp) == 32);
static_assert(sizeof(aclrtPtrAttributes) == 28 && sizeof(aclrtMemcpyBatchAttr) == 32);
static_assert(ACL_BF16 == 27 && ACL_FORMAT_UNDEFINED == -1 && ACL_FORMAT_ND == 2);

// HCCL
static_assert(from(0, HCCL_SUCCESS, HCCL_E_PARA, HCCL_E_PTR, HCCL_E_MEMORY, HCCL_E_INTERNAL));
static_assert(from(5, HCCL_E_NOT_SUPPORT, HCCL_E_NOT_FOUND, HCCL_E_UNAVAIL, HCCL_E_SYSCALL,
                   HCCL_E_TIMEOUT));
static_assert(from(10, HCCL_E_OPEN_FILE_FAILURE, HCCL_E_TCP_CONNECT, HCCL_E_ROCE_CONNECT,
                   HCCL_E_TCP_TRANSFER, HCCL_E_ROCE_TRANSFER));
static_assert(from(15, HCCL_E_RUNTIME, HCCL_E_DRV, HCCL_E_PROFILING, HCCL_E_CCE, HCCL_E_NETWORK));
static_assert(from(20, HCCL_E_AGAIN, HCCL_E_REMOTE, HCCL_E_SUSPENDING, HCCL_E_OPRETRY_FAIL,
                   HCCL_E_OOM));
static_assert(from(1041, HCCL_E_IN_STATUS, HCCL_E_RESERVED));
static_assert(from(0, HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_INT16, HCCL_DATA_TYPE_INT32,
                   HCCL_DATA_TYPE_FP16, HCCL_DATA_TYPE_FP32));
static_assert(from(5, HCCL_DATA_TYPE_INT64, HCCL_DATA_TYPE_UINT64, HCCL_DATA_TYPE_UINT8,
                   HCCL_DATA_TYPE_UINT16, HCCL_DATA_TYPE_UINT32));
static_assert(from(10, HCCL_DATA_TYPE_FP64, HCCL_DATA_TYPE_BFP16, HCCL_DATA_TYPE_INT128));
static_assert(from(14, HCCL_DATA_TYPE_HIF8, HCCL_DATA_TYPE_FP8E4M3, HCCL_DATA_TYPE_FP8E5M2,
                   HCCL_DATA_TYPE_FP8E8M0));
static_assert(from(0, HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN));
static_assert(HCCL_DATA_TYPE_RESERVED == 255 && HCCL_REDUCE_RESERVED == 255);
static_assert(from(0, HCCL_SEND, HCCL_RECV));
static_assert(HCCL_ROOT_INFO_BYTES == 4108 && sizeof(HcclRootInfo) == 4108 &&
              COMM_NAME_MAX_LENGTH == 128);

// ATB
using namespace atb;
static_assert(from(0, NO_ERROR, ERROR_INVALID_PARAM, ERROR_INVALID_GRAPH, ERROR_INTERNAL_ERROR,
                   ERROR_RT_FAIL));
static_assert(from(5, ERROR_INVALID_IN_TENSOR_NUM, ERROR_INVALID_TENSOR_DTYPE,
                   ERROR_INVALID_TENSOR_FORMAT, ERROR_INVALID_TENSOR_DIM,
                   ERROR_INVALID_TENSOR_SIZE));
static_assert(from(10, ERROR_OPERATION_NULL_RUNNER, ERROR_GRAPH_INFERSHAPE_FUNC_FAIL,
                   ERROR_CANN_ERROR, ERROR_INVALID_TENSOR_INI_MATCH, ERROR_INVALID_TENSOR_ADDR));
static_assert(from(15, ERROR_INVALID_TENSOR_NUM, ERROR_INVALID_TENSOR_DIM_NUM,
                   ERROR_INVALID_SINGLE_OPERATION_PARAM, ERROR_GRAPH_NODE_RESHAPE_FUNC_FAIL,
                   ERROR_INVALID_GRAPH_NODE_CHUNK));
static_assert(from(20, ERROR_INVALID_CONTEXT_ADDR, ERROR_INVALID_STREAM,
                   ERROR_INVALID_WORKSPACE_SIZE, ERROR_INVALID_WORKSPACE_ADDR,
                   ERROR_INVALID_OPERATION_ADDR));
static_assert(from(25, ERROR_HCCL_FAIL, ERROR_OUT_OF_DEVICE_MEMORY, ERROR_OUT_OF_HOST_MEMORY,
                   ERROR_COMM_EMPTY, ERROR_COPY_HOST_MEMORY_FAIL));
static_assert(MAX_SVECTOR_SIZE == 256 && MAX_DIM == 8 && std::is_same_v<Status, int32_t>);
static_assert(std::is_abstract_v<Context> && std::is_abstract_v<Operation>);
static_assert(TensorDesc().dtype == ACL_DT_UNDEFINED && Dims().dimNum == 0 &&
              Chunk().chunkNum == 1);
static_assert(from(0, common::EventParam::UNDEFINED, common::EventParam::RECORD,
                   common::EventParam::WAIT));
static_assert(from(-1, infer::COMM_UNDEFINED, infer::COMM_MULTI_PROCESS, infer::COMM_MULTI_THREAD));
using Reduce = infer::AllReduceParam;
static_assert(from(0, Reduce::QUANT_TYPE_UNQUANT, Reduce::QUANT_TYPE_PER_TENSOR,
                   Reduce::QUANT_TYPE_PER_CHANNEL, Reduce::QUANT_TYPE_MAX));
using Linear = infer::LinearParallelParam;
static_assert(from(-1, Linear::UNDEFINED, Linear::LINEAR_ALL_REDUCE, Linear::LINEAR_REDUCE_SCATTER,
                   Linear::ALL_GATHER_LINEAR, Linear::PURE_LINEAR,
                   Linear::ALL_GATHER_LINEAR_REDUCE_SCATTER, Linear::ALLTOALLVC_ALL_GATHER_GMM,
                   Linear::GMM_REDUCE_SCATTER_ALLTOALLVC, Linear::MAX));
static_assert(from(-1, Linear::QUANT_TYPE_UNQUANT, Linear::QUANT_TYPE_PER_TENSOR,
                   Linear::QUANT_TYPE_PER_CHANNEL, Linear::QUANT_TYPE_PER_GROUP,
                   Linear::QUANT_TYPE_PER_TOKEN, Linear::QUANT_TYPE_MAX));
static_assert(Reduce::QUANT_TYPE_UNDEFINED == 0 && Linear::QUANT_TYPE_UNDEFINED == -1);

// Lcal
using namespace Lcal;
static_assert(LCAL_MAX_RANK_SIZE == 128 && RANK_SIZE_TWO == 2 && DFX_COUNT == 50 &&
              LCCL_DUMP_UINT_SIZE == 1048576);
static_assert(IPC_DATA_OFFSET == 2097152 && IPC_BUFF_MAX_SIZE == 104857600 && PING_PONG_SIZE == 2 &&
              SMALL_DATA_SIZE == 1048576);
static_assert(SYNC_FLAG_BIT_NUM == 10 && MEM_DMA_UNIT_INT_NUM == 4 && EVENT_ID_MASK == 4294967295);
static_assert(UB_SINGLE_DMA_SIZE_MAX == 194560 && UB_SINGLE_PING_PONG_ADD_SIZE_MAX == 97280 &&
              UB_ALIGN_SIZE == 32);
static_assert(PRE_CORE_REAL_NUM == 2 && AIV_PER_AICORE == 2 && VADD_MAX_REPEAT == 255 &&
              VADD_UNIT_BYTE == 256);
static_assert(MAX_VADD_SIZE == 65280 && BLOCK_UNIT_BYTE == 32 &&
              VADD_UNIT_TO_BLOCK_UNIT_RATIO == 8);
static_assert(from(2, HALF_NUM, THREE_NUM, FOUR_NUM) && !ATOMIC_ENABLE);
static_assert(from(-1, COPYONLY, ADD, MUL, MAX, MIN) && from(0, OVERALL, INIT, PROCESS));
static_assert(ExtraFlag::RDMA == 1 && ExtraFlag::TOPO_910B2C == 2 && ExtraFlag::TOPO_910_93 == 4 &&
              ExtraFlag::DETERMINISTIC == 8);
static_assert(ExtraFlag::QUANT_FP16 == 16 && ExtraFlag::QUANT_FP32 == 32 &&
              ExtraFlag::TOPO_910A5 == 64 && ExtraFlag::QUANT_DELAY == 128);
static_assert(ExtraFlag::QUANT_CURRENT == 256 && ExtraFlag::TOPO_PCIE == 512 &&
              ExtraFlag::IS_GREATER_THAN_40_AIV == 65536);
static_assert(sizeof(LcclDumpBlockInfo) == 32 && sizeof(LcclDumpLogInfo) == 32 &&
              sizeof(LcclDumpUnion) == 32);
static_assert(CommArgs().localRank == -1 && CommArgs().localRankSize == -1);
static_assert(std::extent_v<decltype(CommArgs::sendCountMatrix)> == 16384);
static_assert(from(-7, LCAL_ERROR_NOT_FOUND, LCAL_ERROR_OUT_OF_MEMORY, LCAL_ERROR_TIMEOUT,
                   LCAL_ERROR_INTERNAL, LCAL_ERROR_PARA_CHECK_FAIL, LCAL_ERROR_MKIRT,
                   LCAL_ERROR_NOT_INITIALIZED, LCAL_SUCCESS));
static_assert(LCAL_COMM_BUFFER_SIZE == 200 && LCAL_UNIQUE_ID_BYTES == 128 &&
              sizeof(LcalUniqueId) == 128);
using enum LcalType;
static_assert(from(1, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, ALL2ALL) &&
              from(9, SEND, RECV, ALL2ALL_V_C, GATHER));
static_assert(from(101, PURE_MATMUL, MATMUL_ALL_REDUCE, MATMUL_REDUCE_SCATTER, ALL_GATHER_MATMUL,
                   ALL_GATHER_MATMUL_V2));
static_assert(from(111, ALL_GATHER_MATMUL_REDUCE_SCATTER) &&
              from(0, FP16FP16_FP32_FP16, BF16BF16_FP32_BF16));
static_assert(!std::is_copy_constructible_v<LcalComm> && MatMulInfo().batchSize == 1);

}  // namespace
