/* The C layer under the primitives of <ccu/ccu_primitives.hpp>, which says what each does. These
 * take the objects' handles, and report every failure by their result. */
#pragma once

#include <ccu/ccu_types.h>
#include <hccl/hcomm_primitives.h>

TUTTI_CANN_C_API CcuResult CcuVariableCreateByChannel(ChannelHandle channel, uint32_t index,
                                                      CcuVariableHandle* handle);

TUTTI_CANN_C_API CcuResult CcuEventRecord(CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuEventWait(CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalNotifyRecord(const char* notifyTag, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalNotifyWait(const char* notifyTag, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx,
                                           uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx,
                                         uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuWriteVariableWithNotify(ChannelHandle channel, CcuVariableHandle var,
                                                      uint32_t remoteVarIdx,
                                                      uint32_t remoteNotifyIdx, uint16_t mask);

TUTTI_CANN_C_API CcuResult CcuLoadArg(CcuVariableHandle var, uint32_t argId);
/* These four move `num` consecutive variables. */
TUTTI_CANN_C_API CcuResult CcuLoadVar(uint64_t addr, CcuVariableHandle first, uint32_t num);
TUTTI_CANN_C_API CcuResult CcuStoreVar(uint64_t addr, CcuVariableHandle first, uint32_t num);
TUTTI_CANN_C_API CcuResult CcuLoadVarFromVarAddr(CcuVariableHandle addrVar, CcuVariableHandle first,
                                                 uint32_t num);
TUTTI_CANN_C_API CcuResult CcuStoreVarToVarAddr(CcuVariableHandle addrVar, CcuVariableHandle first,
                                                uint32_t num);

TUTTI_CANN_C_API CcuResult CcuLocalCopyMemToMem(CcuLocalAddrHandle dst, CcuLocalAddrHandle src,
                                                CcuVariableHandle len, CcuEventHandle event,
                                                uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalCopyMemToBuffer(CcuBufferHandle dst, CcuLocalAddrHandle src,
                                                   CcuVariableHandle len, CcuEventHandle event,
                                                   uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalCopyBufferToMem(CcuLocalAddrHandle dst, CcuBufferHandle src,
                                                   CcuVariableHandle len, CcuEventHandle event,
                                                   uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalMemReduce(CcuLocalAddrHandle dst, CcuLocalAddrHandle src,
                                             CcuVariableHandle len, HcclDataType dataType,
                                             HcclReduceOp opType, CcuEventHandle event,
                                             uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuLocalBufferReduce(CcuBufferHandle* buffers, uint32_t count,
                                                HcclDataType dataType, HcclDataType outputDataType,
                                                HcclReduceOp opType, CcuVariableHandle len,
                                                CcuEventHandle event, uint16_t mask);

TUTTI_CANN_C_API CcuResult CcuReadMemToMem(ChannelHandle channel, CcuLocalAddrHandle local,
                                           CcuRemoteAddrHandle remote, CcuVariableHandle len,
                                           CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuReadMemToBuffer(ChannelHandle channel, CcuBufferHandle local,
                                              CcuRemoteAddrHandle remote, CcuVariableHandle len,
                                              CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuReadMemToMemReduce(ChannelHandle channel, CcuLocalAddrHandle local,
                                                 CcuRemoteAddrHandle remote, CcuVariableHandle len,
                                                 HcclDataType dataType, HcclReduceOp opType,
                                                 CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuWriteMemToMem(ChannelHandle channel, CcuRemoteAddrHandle remote,
                                            CcuLocalAddrHandle local, CcuVariableHandle len,
                                            CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuWriteBufferToMem(ChannelHandle channel, CcuRemoteAddrHandle remote,
                                               CcuBufferHandle local, CcuVariableHandle len,
                                               CcuEventHandle event, uint16_t mask);
TUTTI_CANN_C_API CcuResult CcuWriteMemToMemReduce(ChannelHandle channel, CcuRemoteAddrHandle remote,
                                                  CcuLocalAddrHandle local, CcuVariableHandle len,
                                                  HcclDataType dataType, HcclReduceOp opType,
                                                  CcuEventHandle event, uint16_t mask);
