#pragma once

#include <lcal_comm.h>

namespace Lcal {

/// Queues collectives on a communicator, which must outlive it.
class TUTTI_CANN_API Lccl {
 public:
  explicit Lccl(LcalComm* comm) : comm_(comm) {}
  explicit Lccl(LcalComm& comm) : comm_(&comm) {}

  /// With INT8 input and a float outputDataType, it sums (x + offset) * scale. Both are fp16: one
  /// offset, and scaleCount scales, of which element i takes number i % scaleCount.
  int AllReduce(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                HcclReduceOp op = HCCL_REDUCE_SUM, aclrtStream stream = nullptr,
                HcclDataType outputDataType = HCCL_DATA_TYPE_RESERVED, const void* scale = nullptr,
                int64_t scaleCount = 0, const void* offset = nullptr) const;
  /// Each rank receives `count` elements.
  int ReduceScatter(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                    HcclReduceOp op = HCCL_REDUCE_SUM, aclrtStream stream = nullptr) const;
  /// Each rank gives `count` elements.
  int AllGather(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                aclrtStream stream) const;
  /// `count` is the whole input, which goes out in rankSize equal parts.
  int All2All(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
              aclrtStream stream) const;
  /// The input's `count` elements are rows of `stride`. Rank r gets the r-th run of `burstLen`
  /// elements of every row, and its output is [source rank][row][burstLen].
  int All2All(void* sendBuff, void* recvBuff, int64_t count, int burstLen, int stride,
              HcclDataType dataType, aclrtStream stream) const;
  /// CommArgs::sendCountMatrix, as it is now, gives all lengths; `count` gives none.
  int All2AllVC(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                aclrtStream stream) const;
  int Broadcast(void* buff, int64_t count, HcclDataType dataType, int32_t root,
                aclrtStream stream) const;

 private:
  LcalComm* comm_;
};

}  // namespace Lcal
