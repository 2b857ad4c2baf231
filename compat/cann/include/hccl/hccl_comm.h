/* Making, asking and ending HCCL communicators. */
#pragma once

#include <acl/acl.h>
#include <hccl/hccl_types.h>
#include <stdbool.h>
#include <string.h>

/* It is inline so that it states the size with which its caller was compiled. */
static inline void HcclCommConfigInit(HcclCommConfig* config) {
  const size_t size = sizeof(HcclCommConfig);
  const uint32_t kind[2] = {HCCL_COMM_CONFIG_MAGIC_WORD, HCCL_COMM_CONFIG_VERSION};
  if (!config) return;
  memset(config, 0, size);
  memcpy(config->reserved, &size, sizeof size);
  memcpy(config->reserved + sizeof size, kind, sizeof kind);
  config->hcclBufferSize = HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET;
  config->hcclDeterministic = HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET;
  config->hcclRdmaTrafficClass = HCCL_COMM_TRAFFIC_CLASS_CONFIG_NOT_SET;
  config->hcclRdmaServiceLevel = HCCL_COMM_SERVICE_LEVEL_CONFIG_NOT_SET;
  config->hcclExecTimeOut = -1;
  config->hcclQos = HCCL_COMM_QOS_CONFIG_NOT_SET;
}

/* Each HcclCommConfigCapability below the result may be used. */
TUTTI_CANN_C_API uint32_t HcclGetCommConfigCapability(void);

/* Call it on the host of rank 0. The result holds the job's secret. */
TUTTI_CANN_C_API HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo);
TUTTI_CANN_C_API HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo,
                                                 uint32_t rank, HcclComm* comm);
TUTTI_CANN_C_API HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks,
                                                       const HcclRootInfo* rootInfo, uint32_t rank,
                                                       const HcclCommConfig* config,
                                                       HcclComm* comm);

/* HCCL_E_OPEN_FILE_FAILURE if the table cannot be read, and HCCL_E_PARA if it is not valid. */
TUTTI_CANN_C_API HcclResult HcclCommInitClusterInfo(const char* rankTablePath, uint32_t rank,
                                                    HcclComm* comm);
TUTTI_CANN_C_API HcclResult HcclCommInitClusterInfoConfig(const char* rankTablePath, uint32_t rank,
                                                          HcclCommConfig* config, HcclComm* comm);

/* All ranks in this process: comms[i] is rank i, for devices[i]. The devices are distinct. */
TUTTI_CANN_C_API HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms);

/* The caller is rankIds[subCommRankId]. A non-member need not call; if it does, it passes null
 * rankIds and subCommId 0xFFFFFFFF, and gets null. A subgroup cannot be split again. */
TUTTI_CANN_C_API HcclResult HcclCreateSubCommConfig(HcclComm* parent, uint32_t rankNum,
                                                    uint32_t* rankIds, uint64_t subCommId,
                                                    uint32_t subCommRankId, HcclCommConfig* config,
                                                    HcclComm* subComm);

/* Synchronise first: calls that are still queued fail. */
TUTTI_CANN_C_API HcclResult HcclCommDestroy(HcclComm comm);

TUTTI_CANN_C_API HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize);
TUTTI_CANN_C_API HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank);
/* `commName` has room for COMM_NAME_MAX_LENGTH bytes. */
TUTTI_CANN_C_API HcclResult HcclGetCommName(HcclComm comm, char* commName);
TUTTI_CANN_C_API HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError);
TUTTI_CANN_C_API const char* HcclGetErrorString(HcclResult code);

TUTTI_CANN_C_API HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

/* This thread's calls between the two are queued at the outermost end, as one batch for each
 * communicator and stream. The sends and receives of a batch do not block each other. */
TUTTI_CANN_C_API HcclResult HcclGroupStart(void);
TUTTI_CANN_C_API HcclResult HcclGroupEnd(void);

/* Opens a buffer to the peers' kernels, until it is deregistered or the communicator destroyed. */
TUTTI_CANN_C_API HcclResult HcclCommRegister(HcclComm comm, void* addr, uint64_t size,
                                             void** handle, uint32_t flag);
TUTTI_CANN_C_API HcclResult HcclCommDeregister(HcclComm comm, void* handle);
/* Peers reach a registered buffer by its owner's address, so this only checks its arguments. */
TUTTI_CANN_C_API HcclResult HcclCommExchangeMem(HcclComm comm, void* handle, uint32_t* peerRanks,
                                                uint32_t peerRankNum);

/* Hints about virtual memory. They change nothing. */
TUTTI_CANN_C_API HcclResult HcclCommSetMemoryRange(HcclComm comm, void* baseVirPtr, size_t size,
                                                   size_t alignment, uint64_t flags);
TUTTI_CANN_C_API HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void* baseVirPtr);
TUTTI_CANN_C_API HcclResult HcclCommActivateCommMemory(HcclComm comm, void* virPtr, size_t size,
                                                       size_t offset, void* handle, uint64_t flags);
TUTTI_CANN_C_API HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void* virPtr);

/* These give HCCL_E_NOT_SUPPORT. */
TUTTI_CANN_C_API HcclResult HcclCommResume(HcclComm comm);
TUTTI_CANN_C_API HcclResult HcclCommWorkingDevNicSet(HcclComm comm, uint32_t* ranks,
                                                     bool* useBackup, uint32_t nRanks);
