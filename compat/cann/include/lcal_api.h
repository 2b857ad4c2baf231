// Lcal's calls with C linkage, for C++ callers. They return the codes of lcal_types.h.
#pragma once

#include <lcal_types.h>

#define LCAL_UNIQUE_ID_BYTES 128

/// Points to an Lcal::LcalComm.
using LcalCommPtr = void*;

struct LcalUniqueId {
  char internal[LCAL_UNIQUE_ID_BYTES];
};

TUTTI_CANN_C_API int LcalGetUniqueId(LcalUniqueId* uniqueId, int commDomain);
TUTTI_CANN_C_API int LcalCommInitRank(LcalUniqueId commId, int rankSize, int rank,
                                      LcalCommPtr* comm);

/// These four need no id. A domain lies between 0 (the default) and 65535; bufferSize is in MB.
TUTTI_CANN_C_API int LcalCommInitRankLocal(int rankSize, int rank, LcalCommPtr* comm);
TUTTI_CANN_C_API int LcalCommInitRankWithDomain(int commDomain, int rankSize, int rank,
                                                LcalCommPtr* comm);
TUTTI_CANN_C_API int LcalCommInitRankWithCustDomainSize(int commDomain, int bufferSize,
                                                        int rankSize, int rank, LcalCommPtr* comm,
                                                        bool isEnableAutoMagicNum = false);
TUTTI_CANN_C_API int LcalCommInit(int rank, int rankSize, LcalCommPtr* comm);

/// The ranks are the threads of this process that pass the same `uid`.
TUTTI_CANN_C_API int LcalCommInitThread(int rank, int rankSize, const char* uid, LcalCommPtr* comm);
/// All ranks in this process: comms[i] is rank i, for devices[i].
TUTTI_CANN_C_API int LcalCommInitAll(uint32_t ndev, int32_t* devices, LcalCommPtr* comms);
TUTTI_CANN_C_API int LcclCommDestroy(LcalCommPtr comm);

/// Both give the communicator's one CommArgs.
TUTTI_CANN_C_API int LcalGetCommArgsHost(LcalCommPtr comm, Lcal::CommArgs*& commArgsPtr);
TUTTI_CANN_C_API int LcalGetCommArgsDev(LcalCommPtr comm, GM_ADDR& commArgsPtr);
/// Writes LcalComm::PrintDFX() to the standard error.
TUTTI_CANN_C_API void LcalPrintDFX2Log(LcalCommPtr comm);

TUTTI_CANN_C_API int LcclAllReduce(void* sendBuf, void* recvBuf, int64_t count,
                                   HcclDataType dataType, HcclReduceOp op, LcalCommPtr comm,
                                   aclrtStream stream);
TUTTI_CANN_C_API int LcclReduceScatter(void* sendBuf, void* recvBuf, int64_t recvCount,
                                       HcclDataType dataType, HcclReduceOp op, LcalCommPtr comm,
                                       aclrtStream stream);
TUTTI_CANN_C_API int LcclAllGather(void* sendBuf, void* recvBuf, int64_t sendCount,
                                   HcclDataType dataType, LcalCommPtr comm, aclrtStream stream);
TUTTI_CANN_C_API int LcclBroadcast(void* buf, int64_t count, HcclDataType dataType, int root,
                                   LcalCommPtr comm, aclrtStream stream);
