/* ACL's handles, error codes and types of data. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <tutti_cann.h>

typedef int aclError;
typedef void* aclrtContext;
typedef void* aclrtStream; /* null: the default stream of the thread's context */
typedef void* aclrtEvent;
typedef void* aclrtDrvMemHandle;
typedef void* aclmdlRI;

#define ACL_SUCCESS 0
#define ACL_RT_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_RT_INVALID_DEVICEID 107001
#define ACL_ERROR_RT_WAIT_TIMEOUT 107019
#define ACL_ERROR_BAD_ALLOC 200000 /* of host memory */
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT 207000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001 /* of device memory */
#define ACL_ERROR_FAILURE 500001              /* any other cause, such as a lost peer */
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 507046
#define ACL_ERROR_RT_EVENT_SYNC_TIMEOUT 507047

/* clang-format off */
typedef TUTTI_CANN_ENUM(aclDataType) {
  ACL_DT_UNDEFINED = -1,
  ACL_FLOAT = 0,
  ACL_FLOAT16,
  ACL_INT8,
  ACL_INT32,
  ACL_UINT8,
  ACL_INT16 = 6,
  ACL_UINT16,
  ACL_UINT32,
  ACL_INT64,
  ACL_UINT64,
  ACL_DOUBLE,
  ACL_BOOL,
  ACL_BF16 = 27
} aclDataType;

typedef TUTTI_CANN_ENUM(aclFormat) {
  ACL_FORMAT_UNDEFINED = -1,
  ACL_FORMAT_ND = 2
} aclFormat;
/* clang-format on */

/* Why this thread's last ACL, HCCL, Lcal or ATB call failed. Never null. */
TUTTI_CANN_C_API const char* aclGetRecentErrMsg(void);
/* TUTTI_SOC_NAME, or else "Ascend910B1". */
TUTTI_CANN_C_API const char* aclrtGetSocName(void);
