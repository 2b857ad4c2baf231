/* Devices, memory, streams and events. A device is a rank's place on this host. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <tutti_cann.h>

typedef int aclError;
typedef void* aclrtStream; /* null: the default stream of the thread's device */
typedef void* aclrtEvent;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_RT_INVALID_DEVICEID 107001
#define ACL_ERROR_RT_WAIT_TIMEOUT 107019
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_FAILURE 500001 /* any other cause, such as a lost peer */

#define ACL_EVENT_SYNC 1U /* a wait may be queued before its record */
#define ACL_EVENT_TIME_LINE 8U

/* clang-format off */
typedef TUTTI_CANN_ENUM(aclrtMemMallocPolicy) {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY
} aclrtMemMallocPolicy;

typedef TUTTI_CANN_ENUM(aclrtMemcpyKind) {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  ACL_MEMCPY_DEFAULT
} aclrtMemcpyKind;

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

/* `configPath` may be null, and is not read. */
TUTTI_CANN_C_API aclError aclInit(const char* configPath);
TUTTI_CANN_C_API aclError aclFinalize(void);
/* Why this thread's last ACL, HCCL, Lcal or ATB call failed. Never null. */
TUTTI_CANN_C_API const char* aclGetRecentErrMsg(void);

TUTTI_CANN_C_API aclError aclrtSetDevice(int32_t deviceId);
TUTTI_CANN_C_API aclError aclrtResetDevice(int32_t deviceId);
TUTTI_CANN_C_API aclError aclrtGetDevice(int32_t* deviceId);
TUTTI_CANN_C_API aclError aclrtGetDeviceCount(uint32_t* count);
TUTTI_CANN_C_API aclError aclrtSynchronizeDevice(void);

/* Sizes are in bytes. The calls without a stream act at once, and wait for no stream. */
TUTTI_CANN_C_API aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy);
TUTTI_CANN_C_API aclError aclrtMallocHost(void** hostPtr, size_t size);
TUTTI_CANN_C_API aclError aclrtFree(void* devPtr);
TUTTI_CANN_C_API aclError aclrtFreeHost(void* hostPtr);
TUTTI_CANN_C_API aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                                      aclrtMemcpyKind kind);
TUTTI_CANN_C_API aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                                           aclrtMemcpyKind kind, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count);

TUTTI_CANN_C_API aclError aclrtCreateStream(aclrtStream* stream);
TUTTI_CANN_C_API aclError aclrtDestroyStream(aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtSynchronizeStream(aclrtStream stream);

TUTTI_CANN_C_API aclError aclrtCreateEvent(aclrtEvent* event);
TUTTI_CANN_C_API aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag);
TUTTI_CANN_C_API aclError aclrtDestroyEvent(aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtSynchronizeEvent(aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end);
/* Bounds this process's later event waits; 0 means never. The next synchronise reports expiry. */
TUTTI_CANN_C_API aclError aclrtSetOpWaitTimeout(uint32_t seconds);
