/* Devices, memory, streams and events. A device is a rank's place on this host. */
#pragma once

#include <acl/acl_base.h>

#define ACL_EVENT_SYNC 1U /* a wait may be queued before its record */
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 2U
#define ACL_EVENT_TIME_LINE 8U
#define ACL_EVENT_EXTERNAL 0x20U /* like SYNC, and it links a replay with work outside it */
#define ACL_EVENT_IPC 0x40U

#define ACL_STREAM_FAST_LAUNCH 1U
#define ACL_STREAM_FAST_SYNC 2U

#define ACL_CONTINUE_ON_FAILURE 0U
#define ACL_STOP_ON_FAILURE 1U

/* clang-format off */
typedef TUTTI_CANN_ENUM(aclrtMemMallocPolicy) {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY,
  ACL_MEM_MALLOC_HUGE_FIRST_P2P,
  ACL_MEM_MALLOC_HUGE_ONLY_P2P,
  ACL_MEM_MALLOC_NORMAL_ONLY_P2P,
  ACL_MEM_TYPE_LOW_BAND_WIDTH = 0x100,
  ACL_MEM_TYPE_HIGH_BAND_WIDTH = 0x1000
} aclrtMemMallocPolicy;

typedef TUTTI_CANN_ENUM(aclrtMemcpyKind) {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  ACL_MEMCPY_DEFAULT
} aclrtMemcpyKind;

typedef TUTTI_CANN_ENUM(aclrtMemAttr) {
  ACL_DDR_MEM = 0,
  ACL_HBM_MEM,
  ACL_DDR_MEM_HUGE,
  ACL_DDR_MEM_NORMAL,
  ACL_HBM_MEM_HUGE,
  ACL_HBM_MEM_NORMAL
} aclrtMemAttr;

typedef TUTTI_CANN_ENUM(aclrtMemLocationType) {
  ACL_MEM_LOCATION_TYPE_HOST = 0,
  ACL_MEM_LOCATION_TYPE_DEVICE,
  ACL_MEM_LOCATION_TYPE_UNREGISTERED
} aclrtMemLocationType;

typedef TUTTI_CANN_ENUM(aclrtMemHandleType) {
  ACL_MEM_HANDLE_TYPE_NONE = 0
} aclrtMemHandleType;

typedef TUTTI_CANN_ENUM(aclrtMemAllocationType) {
  ACL_MEM_ALLOCATION_TYPE_PINNED = 0
} aclrtMemAllocationType;

typedef TUTTI_CANN_ENUM(aclrtMemGranularityOptions) {
  ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
  ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED
} aclrtMemGranularityOptions;

typedef TUTTI_CANN_ENUM(aclrtStreamStatus) {
  ACL_STREAM_STATUS_COMPLETE = 0,
  ACL_STREAM_STATUS_NOT_READY,
  ACL_STREAM_STATUS_RESERVED = 0xFFFF
} aclrtStreamStatus;

typedef TUTTI_CANN_ENUM(aclrtEventRecordedStatus) {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE
} aclrtEventRecordedStatus;

typedef TUTTI_CANN_ENUM(aclrtEventWaitStatus) {
  ACL_EVENT_WAIT_STATUS_COMPLETE = 0,
  ACL_EVENT_WAIT_STATUS_NOT_READY,
  ACL_EVENT_WAIT_STATUS_RESERVED = 0xFFFF
} aclrtEventWaitStatus;

typedef TUTTI_CANN_ENUM(aclrtCallbackBlockType) {
  ACL_CALLBACK_NO_BLOCK = 0,
  ACL_CALLBACK_BLOCK
} aclrtCallbackBlockType;

typedef TUTTI_CANN_ENUM(aclmdlRICaptureMode) {
  ACL_MODEL_RI_CAPTURE_MODE_GLOBAL = 0,
  ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
  ACL_MODEL_RI_CAPTURE_MODE_RELAXED
} aclmdlRICaptureMode;

typedef TUTTI_CANN_ENUM(aclrtFloatOverflowMode) {
  ACL_RT_OVERFLOW_MODE_SATURATION = 0,
  ACL_RT_OVERFLOW_MODE_INFNAN
} aclrtFloatOverflowMode;
/* clang-format on */

typedef struct aclrtMemLocation {
  uint32_t id;
  aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtPhysicalMemProp {
  aclrtMemHandleType handleType;
  aclrtMemAllocationType allocationType;
  aclrtMemAttr memAttr;
  aclrtMemLocation location;
  uint64_t reserve;
} aclrtPhysicalMemProp;

typedef struct aclrtPtrAttributes {
  aclrtMemLocation location;
  uint32_t pageSize;
  uint32_t rsv[4];
} aclrtPtrAttributes;

typedef struct aclrtMemcpyBatchAttr {
  aclrtMemLocation dstLoc;
  aclrtMemLocation srcLoc;
  uint8_t rsv[16];
} aclrtMemcpyBatchAttr;

typedef void (*aclrtCallback)(void* userData);
typedef void (*aclrtHostFunc)(void* args);

/* `configPath` may be null, and is not read. */
TUTTI_CANN_C_API aclError aclInit(const char* configPath);
TUTTI_CANN_C_API aclError aclFinalize(void);
/* Tutti's version. */
TUTTI_CANN_C_API aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion,
                                          int32_t* patchVersion);

/* Devices and contexts. A device is released once it has been reset as often as it was set. All
 * timeouts are in milliseconds, and -1 means never. */
TUTTI_CANN_C_API aclError aclrtSetDevice(int32_t deviceId);
TUTTI_CANN_C_API aclError aclrtResetDevice(int32_t deviceId);
TUTTI_CANN_C_API aclError aclrtGetDevice(int32_t* deviceId);
TUTTI_CANN_C_API aclError aclrtGetDeviceCount(uint32_t* count);
TUTTI_CANN_C_API aclError aclrtSynchronizeDevice(void);
TUTTI_CANN_C_API aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout);
TUTTI_CANN_C_API aclError aclrtDeviceCanAccessPeer(int32_t* canAccessPeer, int32_t deviceId,
                                                   int32_t peerDeviceId);
TUTTI_CANN_C_API aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags);
TUTTI_CANN_C_API aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode);
TUTTI_CANN_C_API aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId);
TUTTI_CANN_C_API aclError aclrtDestroyContext(aclrtContext context);
TUTTI_CANN_C_API aclError aclrtSetCurrentContext(aclrtContext context);
TUTTI_CANN_C_API aclError aclrtGetCurrentContext(aclrtContext* context);

/* Memory. Sizes are in bytes. A free never waits, and queued work may go on using the block. */
TUTTI_CANN_C_API aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy);
TUTTI_CANN_C_API aclError aclrtMallocAlign32(void** devPtr, size_t size,
                                             aclrtMemMallocPolicy policy);
TUTTI_CANN_C_API aclError aclrtMallocHost(void** hostPtr, size_t size);
TUTTI_CANN_C_API aclError aclrtFree(void* devPtr);
TUTTI_CANN_C_API aclError aclrtFreeHost(void* hostPtr);
TUTTI_CANN_C_API aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total);
TUTTI_CANN_C_API aclError aclrtPointerGetAttributes(const void* ptr,
                                                    aclrtPtrAttributes* attributes);

/* Copies and fills. Those without a stream act at once, and wait for no stream. */
TUTTI_CANN_C_API aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                                      aclrtMemcpyKind kind);
TUTTI_CANN_C_API aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                                           aclrtMemcpyKind kind, aclrtStream stream);
/* attrs[i] holds from copy attrsIndexes[i] on. If a copy is refused, none is made, and *failIndex
 * is its number; otherwise that is SIZE_MAX. */
TUTTI_CANN_C_API aclError aclrtMemcpyBatch(void** dsts, size_t* destMaxs, void** srcs,
                                           size_t* sizes, size_t numBatches,
                                           aclrtMemcpyBatchAttr* attrs, size_t* attrsIndexes,
                                           size_t numAttrs, size_t* failIndex);
TUTTI_CANN_C_API aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count);
TUTTI_CANN_C_API aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value,
                                           size_t count, aclrtStream stream);

/* Virtual memory. Sizes, offsets and addresses are multiples of the minimum granularity. */
TUTTI_CANN_C_API aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp* prop,
                                                           aclrtMemGranularityOptions option,
                                                           size_t* granularity);
TUTTI_CANN_C_API aclError aclrtReserveMemAddress(void** virPtr, size_t size, size_t alignment,
                                                 void* expectPtr, uint64_t flags);
TUTTI_CANN_C_API aclError aclrtReleaseMemAddress(void* virPtr);
TUTTI_CANN_C_API aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                                              const aclrtPhysicalMemProp* prop, uint64_t flags);
TUTTI_CANN_C_API aclError aclrtFreePhysical(aclrtDrvMemHandle handle);
TUTTI_CANN_C_API aclError aclrtMapMem(void* virPtr, size_t size, size_t offset,
                                      aclrtDrvMemHandle handle, uint64_t flags);
TUTTI_CANN_C_API aclError aclrtUnmapMem(void* virPtr);

/* Sharing with another process. A key is text, and fits in 64 bytes. Both sides close it. */
TUTTI_CANN_C_API aclError aclrtIpcMemGetExportKey(void* devPtr, size_t size, char* key, size_t len,
                                                  uint64_t flags);
TUTTI_CANN_C_API aclError aclrtIpcMemImportByKey(void** devPtr, const char* key, uint64_t flags);
TUTTI_CANN_C_API aclError aclrtIpcMemClose(const char* key);

/* Streams. The priority and the flags are hints, and change nothing. */
TUTTI_CANN_C_API aclError aclrtCreateStream(aclrtStream* stream);
TUTTI_CANN_C_API aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority,
                                                      uint32_t flag);
TUTTI_CANN_C_API aclError aclrtDestroyStream(aclrtStream stream);
/* Does not wait, and drops the work that has not begun. */
TUTTI_CANN_C_API aclError aclrtDestroyStreamForce(aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtSynchronizeStream(aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);
TUTTI_CANN_C_API aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status);
TUTTI_CANN_C_API aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode);

/* Events */
TUTTI_CANN_C_API aclError aclrtCreateEvent(aclrtEvent* event);
TUTTI_CANN_C_API aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag);
TUTTI_CANN_C_API aclError aclrtDestroyEvent(aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtSynchronizeEvent(aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout);
TUTTI_CANN_C_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
TUTTI_CANN_C_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status);
TUTTI_CANN_C_API aclError aclrtQueryEventWaitStatus(aclrtEvent event, aclrtEventWaitStatus* status);
TUTTI_CANN_C_API aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end);
/* When the latest record ran, in microseconds of CLOCK_MONOTONIC. */
TUTTI_CANN_C_API aclError aclrtEventGetTimestamp(aclrtEvent event, uint64_t* timestamp);
/* Bounds this process's later event waits; 0 means never. The next synchronise reports expiry. */
TUTTI_CANN_C_API aclError aclrtSetOpWaitTimeout(uint32_t seconds);

/* Host functions. A thread is named by its pthread_t, or by its id in the kernel. */
TUTTI_CANN_C_API aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void* args);
TUTTI_CANN_C_API aclError aclrtLaunchCallback(aclrtCallback fn, void* userData,
                                              aclrtCallbackBlockType blockType, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream);
TUTTI_CANN_C_API aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream);
/* Runs one callback. ACL_ERROR_RT_WAIT_TIMEOUT if none came in time, or a subscription ended. */
TUTTI_CANN_C_API aclError aclrtProcessReport(int32_t timeout);

/* Capture and replay */
TUTTI_CANN_C_API aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);
TUTTI_CANN_C_API aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* modelRI);
TUTTI_CANN_C_API aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream);
TUTTI_CANN_C_API aclError aclmdlRIDestroy(aclmdlRI modelRI);
