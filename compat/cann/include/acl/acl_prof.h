/* Profiling. These calls succeed and record nothing: TUTTI_TRACE records collectives instead. */
#pragma once

#include <acl/acl_base.h>

#define ACL_PROF_ACL_API 0x1ULL
#define ACL_PROF_TASK_TIME 0x2ULL
#define ACL_PROF_AICORE_METRICS 0x4ULL
#define ACL_PROF_AICPU 0x8ULL
#define ACL_PROF_L2CACHE 0x10ULL
#define ACL_PROF_HCCL_TRACE 0x20ULL
#define ACL_PROF_TRAINING_TRACE 0x40ULL
#define ACL_PROF_MSPROFTX 0x80ULL
#define ACL_PROF_RUNTIME_API 0x100ULL

/* clang-format off */
typedef TUTTI_CANN_ENUM(aclprofAicoreMetrics) {
  ACL_AICORE_ARITHMETIC_UTILIZATION = 0,
  ACL_AICORE_PIPE_UTILIZATION,
  ACL_AICORE_MEMORY_BANDWIDTH,
  ACL_AICORE_L0B_AND_WIDTH,
  ACL_AICORE_RESOURCE_CONFLICT_RATIO,
  ACL_AICORE_MEMORY_UB,
  ACL_AICORE_L2_CACHE,
  ACL_AICORE_NONE = 0xFF
} aclprofAicoreMetrics;
/* clang-format on */

typedef struct aclprofConfig aclprofConfig;
typedef struct aclprofAicoreEvents aclprofAicoreEvents;

TUTTI_CANN_C_API aclError aclprofInit(const char* profilerResultPath, size_t length);
TUTTI_CANN_C_API aclError aclprofFinalize(void);
/* Null on failure. */
TUTTI_CANN_C_API aclprofConfig* aclprofCreateConfig(uint32_t* deviceIdList, uint32_t deviceNums,
                                                    aclprofAicoreMetrics aicoreMetrics,
                                                    const aclprofAicoreEvents* aicoreEvents,
                                                    uint64_t dataTypeConfig);
TUTTI_CANN_C_API aclError aclprofDestroyConfig(const aclprofConfig* config);
TUTTI_CANN_C_API aclError aclprofStart(const aclprofConfig* config);
TUTTI_CANN_C_API aclError aclprofStop(const aclprofConfig* config);
