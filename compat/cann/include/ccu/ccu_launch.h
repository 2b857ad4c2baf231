#pragma once

#include <ccu/ccu_types.h>
#include <hccl/hcomm_primitives.h>

TUTTI_CANN_C_API CcuResult HcommCcuKernelRegisterStart(CcuInsHandle instance);
/* Calls `kernelFunc` once, with kernelArgs[0] if `argNum` is 1, and keeps what it records. */
TUTTI_CANN_C_API CcuResult HcommCcuKernelRegister(CcuInsHandle instance, uint32_t dieId,
                                                  const char* kernelFuncName,
                                                  const void* kernelFunc, const void** kernelArgs,
                                                  uint32_t argNum, CcuKernelHandle* kernel);
/* The kernels registered since the start can now be launched. */
TUTTI_CANN_C_API CcuResult HcommCcuKernelRegisterEnd(CcuInsHandle instance);

/* Queues the kernel. `taskArgs` holds `argNum` 64-bit words, which are copied. */
TUTTI_CANN_C_API CcuResult HcommCcuKernelLaunch(ThreadHandle thread, CcuKernelHandle kernel,
                                                const void* taskArgs, uint32_t argNum);
