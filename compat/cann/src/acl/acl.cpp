// The entry points of acl/acl.h.

#include <cmath>
#include <cstring>

#include "acl/device.hpp"

using namespace tutti::cann;

namespace {

aclError acl_code(const Failure& failure) {
  if (failure.code != 0) return failure.code;
  switch (failure.status) {
    case TUTTI_ERROR_INVALID_ARGUMENT:
      return ACL_ERROR_INVALID_PARAM;
    case TUTTI_ERROR_TIMEOUT:
      return ACL_ERROR_RT_WAIT_TIMEOUT;
    case TUTTI_ERROR_RESOURCES:
      return ACL_ERROR_BAD_ALLOC;
    default:
      return ACL_ERROR_FAILURE;
  }
}

aclError acl(auto body) { return guarded<acl_code>(body); }

struct Library {
  std::atomic<bool> initialised{false};
};

void check_target(const void* target, size_t room, size_t count) {
  if (count > room) fail_argument("{} bytes do not fit into a destination of {}.", count, room);
  if (count != 0 && target == nullptr) fail_null("the destination");
}

void check_copy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind) {
  check_target(to, room, count);
  if (count != 0 && from == nullptr) fail_null("the source");
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEFAULT) {
    fail_argument("{} is not an aclrtMemcpyKind.", static_cast<int>(kind));
  }
}

}  // namespace

aclError aclInit(const char* /*configPath*/) {
  return acl([] {
    if (!per_process<Library>().initialised.exchange(true)) return;
    fail_with(ACL_ERROR_REPEAT_INITIALIZE, "aclInit has been called already in this process.");
  });
}

aclError aclFinalize() {
  return acl([] { per_process<Library>().initialised = false; });
}

const char* aclGetRecentErrMsg() { return tutti_last_error(); }

aclError aclrtSetDevice(int32_t deviceId) {
  return acl([&] { Device::select(deviceId); });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return acl([&] { Device::reset(deviceId); });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return acl([&] {
    int32_t& result = required(deviceId, "deviceId");
    result = Device::current_id();
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return acl([&] { required(count, "count") = Device::count(); });
}

aclError aclrtSynchronizeDevice() {
  return acl([] { Device::current().synchronize(); });
}

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return acl([&] {
    if (policy < ACL_MEM_MALLOC_HUGE_FIRST || policy > ACL_MEM_MALLOC_NORMAL_ONLY) {
      fail_argument("{} is not an aclrtMemMallocPolicy.", static_cast<int>(policy));
    }
    check(tutti_alloc(size, devPtr));
  });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return acl([&] { check(tutti_alloc(size, hostPtr)); });
}

aclError aclrtFree(void* devPtr) {
  return acl([&] { check(tutti_free(devPtr)); });
}

aclError aclrtFreeHost(void* hostPtr) { return aclrtFree(hostPtr); }

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return acl([&] {
    check_copy(dst, destMax, src, count, kind);
    check(tutti_stream_copy(nullptr, dst, src, count));
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return acl([&] {
    check_copy(dst, destMax, src, count, kind);
    check(tutti_stream_copy(Stream::of(stream)->native(), dst, src, count));
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return acl([&] {
    check_target(devPtr, maxCount, count);
    if (count != 0) std::memset(devPtr, value, count);
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return acl([&] {
    required(stream, "the place for the stream") = nullptr;
    *stream = Handles<Stream>::add(Device::current().create_stream());
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return acl([&] { check(tutti_stream_synchronize(Handles<Stream>::remove(stream)->native())); });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return acl([&] { check(tutti_stream_synchronize(Stream::of(stream)->native())); });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return aclrtCreateEventWithFlag(event, ACL_EVENT_TIME_LINE);
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return acl([&] {
    required(event, "the place for the event") = nullptr;
    *event = Handles<Event>::add(std::make_shared<Event>(flag));
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return acl([&] { Handles<Event>::remove(event); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return acl(
      [&] { check(tutti_event_synchronize(Handles<Event>::find(event)->native(), INFINITY)); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return acl([&] { Handles<Event>::find(event)->record(*Stream::of(stream)); });
}

// Waits are matched with records as they are queued, so a reset needs no place on the stream.
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return acl([&] {
    if (stream != nullptr) Handles<Stream>::find(stream);
    Handles<Event>::find(event)->reset();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return acl([&] { Handles<Event>::find(event)->wait(*Stream::of(stream), false); });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return acl([&] {
    double seconds = 0;
    check(tutti_event_elapsed(Handles<Event>::find(start)->native(),
                              Handles<Event>::find(end)->native(), &seconds));
    required(ms, "ms") = static_cast<float>(seconds * 1000);
  });
}

aclError aclrtSetOpWaitTimeout(uint32_t seconds) {
  Event::set_wait_timeout(seconds);
  return ACL_SUCCESS;
}
