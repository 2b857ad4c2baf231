// The entry points of the library, devices, contexts, streams and events.

#include <cstdlib>

#include "acl/callbacks.hpp"
#include "acl/codes.hpp"
#include "acl/device.hpp"

using namespace tutti::cann;

aclError tutti::cann::acl_code(const Failure& failure) {
  if (failure.code != 0) return failure.code;
  switch (failure.status) {
    case TUTTI_ERROR_INVALID_ARGUMENT:
      return ACL_ERROR_INVALID_PARAM;
    case TUTTI_ERROR_UNSUPPORTED:
      return ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
    case TUTTI_ERROR_TIMEOUT:
      return ACL_ERROR_RT_WAIT_TIMEOUT;
    case TUTTI_ERROR_RESOURCES:
      return ACL_ERROR_BAD_ALLOC;
    default:
      return ACL_ERROR_FAILURE;
  }
}

namespace {

struct Library {
  std::atomic<bool> initialised{false};
};

[[noreturn]] void fail_unfinished(aclError code, std::string_view what, int32_t ms) {
  fail_with(code, "{} has not finished after {} ms. The work stays queued, so wait again.", what,
            ms);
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

aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion, int32_t* patchVersion) {
  return acl([&] {
    required(majorVersion, "majorVersion") = TUTTI_VERSION_MAJOR;
    required(minorVersion, "minorVersion") = TUTTI_VERSION_MINOR;
    required(patchVersion, "patchVersion") = TUTTI_VERSION_PATCH;
  });
}

const char* aclrtGetSocName() {
  const char* name = std::getenv("TUTTI_SOC_NAME");
  return name != nullptr && *name != '\0' ? name : "Ascend910B1";
}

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

aclError aclrtSynchronizeDevice() { return aclrtSynchronizeDeviceWithTimeout(-1); }

aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout) {
  return acl([&] {
    const Device& device = Device::current();
    if (device.synchronize_within(seconds_of(timeout))) return;
    fail_unfinished(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "a stream of " + device.name(), timeout);
  });
}

aclError aclrtDeviceCanAccessPeer(int32_t* canAccessPeer, int32_t deviceId, int32_t peerDeviceId) {
  return acl([&] {
    Device::check_id(deviceId);
    Device::check_id(peerDeviceId);
    required(canAccessPeer, "canAccessPeer") = 1;
  });
}

aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t /*flags*/) {
  return acl([&] { Device::check_id(peerDeviceId); });
}

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
  return acl([&] {
    if (mode == ACL_RT_OVERFLOW_MODE_INFNAN) return;
    if (mode == ACL_RT_OVERFLOW_MODE_SATURATION) {
      fail_unsupported("saturating arithmetic", "Pass ACL_RT_OVERFLOW_MODE_INFNAN.");
    }
    fail_argument("{} is not an aclrtFloatOverflowMode.", static_cast<int>(mode));
  });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return acl([&] {
    required(context, "the place for the context") = nullptr;
    *context = DeviceContext::create(deviceId);
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return acl([&] { DeviceContext::destroy(context); });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return acl([&] { DeviceContext::select(context); });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return acl([&] {
    required(context, "the place for the context") = nullptr;
    *context = DeviceContext::selected();
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return aclrtCreateStreamWithConfig(stream, 0, 0);
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t /*priority*/,
                                     uint32_t /*flag*/) {
  return acl([&] {
    required(stream, "the place for the stream") = nullptr;
    *stream = Handles<Stream>::add(Device::current().create_stream());
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return acl([&] {
    Handles<Stream>::find(stream)->check_not_captured();
    const std::shared_ptr<Stream> doomed = Handles<Stream>::remove(stream);
    end_subscription(*doomed);
    doomed->synchronize();
  });
}

aclError aclrtDestroyStreamForce(aclrtStream stream) {
  return acl([&] {
    Handles<Stream>::find(stream)->check_not_captured();
    const std::shared_ptr<Stream> doomed = Handles<Stream>::remove(stream);
    doomed->cancel();
    end_subscription(*doomed);
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return acl([&] { Stream::of(stream)->synchronize(); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return acl([&] {
    const std::shared_ptr<Stream> on = Stream::of(stream);
    if (on->synchronize_within(seconds_of(timeout))) return;
    fail_unfinished(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
                    fmt::format("stream \"{}\"", on->queue().name), timeout);
  });
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return acl([&] {
    required(status, "status") =
        Stream::of(stream)->idle() ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  });
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return acl([&] {
    if (mode != ACL_CONTINUE_ON_FAILURE && mode != ACL_STOP_ON_FAILURE) {
      fail_argument("the mode is {}. Pass ACL_CONTINUE_ON_FAILURE or ACL_STOP_ON_FAILURE.", mode);
    }
    Stream::of(stream)->continue_on_failure(mode == ACL_CONTINUE_ON_FAILURE);
  });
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
  return aclrtSynchronizeEventWithTimeout(event, -1);
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout) {
  return acl([&] {
    if (Handles<Event>::find(event)->synchronize_within(seconds_of(timeout))) return;
    fail_unfinished(ACL_ERROR_RT_EVENT_SYNC_TIMEOUT,
                    fmt::format("the work before the record of event {}", event), timeout);
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return acl([&] {
    required(status, "status") = Handles<Event>::find(event)->is_reached()
                                     ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                     : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtQueryEventWaitStatus(aclrtEvent event, aclrtEventWaitStatus* status) {
  return acl([&] {
    required(status, "status") = Handles<Event>::find(event)->waits_have_passed()
                                     ? ACL_EVENT_WAIT_STATUS_COMPLETE
                                     : ACL_EVENT_WAIT_STATUS_NOT_READY;
  });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return acl([&] { Handles<Event>::find(event)->record(*Stream::of(stream)); });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return acl([&] { Handles<Event>::find(event)->reset(Stream::of(stream).get()); });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return acl([&] { Handles<Event>::find(event)->wait(*Stream::of(stream), false); });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  return acl([&] {
    const double seconds = Handles<Event>::find(end)->seconds_since(*Handles<Event>::find(start));
    required(ms, "ms") = static_cast<float>(seconds * 1000);
  });
}

aclError aclrtEventGetTimestamp(aclrtEvent event, uint64_t* timestamp) {
  return acl(
      [&] { required(timestamp, "timestamp") = Handles<Event>::find(event)->microseconds(); });
}

aclError aclrtSetOpWaitTimeout(uint32_t seconds) {
  Event::set_wait_timeout(seconds);
  return ACL_SUCCESS;
}
