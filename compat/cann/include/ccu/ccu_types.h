#pragma once

#include <stdint.h>
#include <tutti_cann.h>

/* clang-format off */
typedef TUTTI_CANN_ENUM(CcuResult) {
  CCU_SUCCESS = 0,
  CCU_E_PARA = 1,
  CCU_E_PTR = 2,
  CCU_E_INTERNAL = 4,
  CCU_E_NOT_SUPPORT = 5,
  CCU_E_NOT_FOUND = 6,
  CCU_E_UNAVAIL = 7,
  CCU_E_RUNTIME = 15,
  CCU_E_DRV_START = 4096,
  CCU_E_DRV_INIT_FAILED = 4097,
  CCU_E_DRV_BUSY = 4098,
  CCU_E_DRV_END = 4224,
  CCU_E_RESERVED = 9216
} CcuResult;
/* clang-format on */

typedef void* CcuKernelArg;

typedef uint64_t CcuInsHandle;
typedef uint64_t CcuKernelHandle;
typedef uint64_t CcuVariableHandle;
typedef uint64_t CcuEventHandle;
typedef uint64_t CcuBufferHandle;
typedef uint64_t CcuLocalAddrHandle;
typedef uint64_t CcuRemoteAddrHandle;

typedef struct CcuLoopConfig {
  uint64_t addrOffset; /* bytes from one iteration's addresses to the next's */
  uint64_t iterNum;
} CcuLoopConfig;

typedef struct CcuLoopGroupConfig {
  uint32_t cloneNum;        /* extra copies */
  uint32_t cloneLoopOffset; /* the first loop that gets them */
  uint32_t addrOffset;      /* this and the next two: from one copy to the next */
  uint32_t ccuBufferOffset;
  uint32_t eventOffset;
} CcuLoopGroupConfig;
