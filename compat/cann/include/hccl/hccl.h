/* HCCL's collectives and messages. They only queue work. Counts and displacements are in
 * elements; arrays of them hold uint64_t, and are copied. */
#pragma once

#include <acl/acl.h>
#include <hccl/hccl_comm.h>
#include <hccl/hccl_types.h>

TUTTI_CANN_C_API HcclResult HcclAllReduce(void* sendBuf, void* recvBuf, uint64_t count,
                                          HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                          aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclReduce(void* sendBuf, void* recvBuf, uint64_t count,
                                       HcclDataType dataType, HcclReduceOp op, uint32_t root,
                                       HcclComm comm, aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclBroadcast(void* buf, uint64_t count, HcclDataType dataType,
                                          uint32_t root, HcclComm comm, aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclScatter(void* sendBuf, void* recvBuf, uint64_t recvCount,
                                        HcclDataType dataType, uint32_t root, HcclComm comm,
                                        aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclAllGather(void* sendBuf, void* recvBuf, uint64_t sendCount,
                                          HcclDataType dataType, HcclComm comm, aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclAllGatherV(void* sendBuf, uint64_t sendCount, void* recvBuf,
                                           const void* recvCounts, const void* recvDispls,
                                           HcclDataType dataType, HcclComm comm,
                                           aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclReduceScatter(void* sendBuf, void* recvBuf, uint64_t recvCount,
                                              HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                                              aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclReduceScatterV(void* sendBuf, const void* sendCounts,
                                               const void* sendDispls, void* recvBuf,
                                               uint64_t recvCount, HcclDataType dataType,
                                               HcclReduceOp op, HcclComm comm, aclrtStream stream);

/* These three write `recvBuf`, despite its const. The two types are equal. */
/* The counts are per peer, and equal. */
TUTTI_CANN_C_API HcclResult HcclAlltoAll(const void* sendBuf, uint64_t sendCount,
                                         HcclDataType sendType, const void* recvBuf,
                                         uint64_t recvCount, HcclDataType recvType, HcclComm comm,
                                         aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclAlltoAllV(const void* sendBuf, const void* sendCounts,
                                          const void* sdispls, HcclDataType sendType,
                                          const void* recvBuf, const void* recvCounts,
                                          const void* rdispls, HcclDataType recvType, HcclComm comm,
                                          aclrtStream stream);
/* The matrix is [from][to]. Both buffers are packed in rank order. */
TUTTI_CANN_C_API HcclResult HcclAlltoAllVC(const void* sendBuf, const void* sendCountMatrix,
                                           HcclDataType sendType, const void* recvBuf,
                                           HcclDataType recvType, HcclComm comm,
                                           aclrtStream stream);

TUTTI_CANN_C_API HcclResult HcclSend(void* sendBuf, uint64_t count, HcclDataType dataType,
                                     uint32_t destRank, HcclComm comm, aclrtStream stream);
TUTTI_CANN_C_API HcclResult HcclRecv(void* recvBuf, uint64_t count, HcclDataType dataType,
                                     uint32_t srcRank, HcclComm comm, aclrtStream stream);
/* The items do not block each other. */
TUTTI_CANN_C_API HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t itemNum,
                                              HcclComm comm, aclrtStream stream);
