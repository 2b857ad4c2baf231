/* Making, asking and ending HCCL communicators. */
#pragma once

#include <acl/acl.h>
#include <hccl/hccl_types.h>

TUTTI_CANN_C_API void HcclCommConfigInit(HcclCommConfig* config);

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
