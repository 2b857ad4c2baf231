#pragma once

#include <ccu/ccu_res_defs.h>

/* These reserve consecutive variables or events, which all kernels of the instance can bind and
 * which keep their contents between launches. The one die is number 0. */
TUTTI_CANN_C_API CcuResult HcommCcuVariableAlloc(CcuInsHandle instance, uint8_t dieId, uint32_t num,
                                                 CcuVariableHandle* handle);
TUTTI_CANN_C_API CcuResult HcommCcuEventAlloc(CcuInsHandle instance, uint8_t dieId, uint32_t num,
                                              CcuEventHandle* handle);

/* Puts the range within the reach of peers' kernels, wherever it was allocated. */
TUTTI_CANN_C_API CcuResult HcommCcuGetMemToken(uint64_t srcVa, uint64_t size, uint64_t* tokenInfo);
