// Devices, arguments and events.

#include <acl/acl_prof.h>

#include <array>
#include <cstring>

#include "gate.hpp"

namespace tutti::test {
namespace {

TEST(Acl, DevicesAreASetting) {
  alone([] {
    EXPECT_EQ(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE);
    uint32_t count = 0;
    EXPECT_OK(aclrtGetDeviceCount(&count));
    EXPECT_EQ(count, 8);
    EXPECT_REFUSED(aclrtSetDevice(8), ACL_ERROR_RT_INVALID_DEVICEID, "TUTTI_DEVICE_COUNT");
    setenv("TUTTI_DEVICE_COUNT", "9", 1);
    EXPECT_OK(aclrtSetDevice(8));
    int32_t device = -1;
    std::jthread([&] { EXPECT_EQ(aclrtGetDevice(&device), ACL_ERROR_RT_INVALID_DEVICEID); }).join();
    EXPECT_OK(aclrtGetDevice(&device));
    EXPECT_EQ(device, 8);
  });
}

TEST(Acl, OnlyVisibleDevicesCount) {
  alone([] {
    uint32_t count = 0;
    setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6", 1);
    EXPECT_OK(aclrtGetDeviceCount(&count));
    EXPECT_EQ(count, 2);
    EXPECT_OK(aclrtSetDevice(1));
    EXPECT_REFUSED(aclrtSetDevice(4), ACL_ERROR_RT_INVALID_DEVICEID, "VISIBLE_DEVICES");
    for (const char* bad : {"0,0", "8", "one", "0,,1", "-1"}) {
      setenv("ASCEND_RT_VISIBLE_DEVICES", bad, 1);
      EXPECT_REFUSED(aclrtGetDeviceCount(&count), kRefused, "List distinct devices");
    }
    unsetenv("ASCEND_RT_VISIBLE_DEVICES");
  });
}

TEST(Acl, ADeviceIsReleasedOnceItIsResetAsOftenAsItWasSet) {
  alone([] {
    int32_t device = -1;
    aclrtContext context = nullptr;
    EXPECT_OK(aclrtSetDevice(3));
    EXPECT_OK(aclrtSetDevice(3));
    EXPECT_OK(aclrtResetDevice(3));
    EXPECT_OK(aclrtGetDevice(&device));
    EXPECT_EQ(device, 3);
    EXPECT_OK(aclrtGetCurrentContext(&context));
    EXPECT_OK(aclrtResetDevice(3));
    EXPECT_EQ(aclrtGetDevice(&device), ACL_ERROR_RT_INVALID_DEVICEID);
    EXPECT_REFUSED(aclrtSetCurrentContext(context), kRefused, "has been reset");
  });
}

TEST(Acl, AContextGivesAWorkerItsDeviceAndDefaultStream) {
  alone([] {
    aclrtContext first = nullptr, made = nullptr, current = nullptr;
    EXPECT_OK(aclrtGetCurrentContext(&first));
    EXPECT_OK(aclrtCreateContext(&made, 2));
    EXPECT_OK(aclrtGetCurrentContext(&current));
    EXPECT_EQ(current, made);
    const Gate gate(nullptr);
    std::jthread([&] {
      int32_t device = -1;
      aclrtStreamStatus status{};
      EXPECT_OK(aclrtSetCurrentContext(made));
      EXPECT_OK(aclrtGetDevice(&device));
      EXPECT_EQ(device, 2);
      EXPECT_OK(aclrtStreamQuery(nullptr, &status));
      EXPECT_EQ(status, ACL_STREAM_STATUS_NOT_READY);
      EXPECT_OK(aclrtSetDevice(2));
      EXPECT_OK(aclrtStreamQuery(nullptr, &status));
      EXPECT_EQ(status, ACL_STREAM_STATUS_COMPLETE);
    }).join();
    gate.open();
    EXPECT_OK(aclrtDestroyContext(made));
    EXPECT_NE(aclrtGetCurrentContext(&current), ACL_SUCCESS);
    EXPECT_REFUSED(aclrtSetCurrentContext(made), kRefused, "destroyed");
    EXPECT_REFUSED(aclrtDestroyContext(first), kRefused, "aclrtResetDevice");
  });
}

TEST(Acl, TheChipDescribesItself) {
  alone([] {
    EXPECT_STREQ(aclrtGetSocName(), "Ascend910B1");
    setenv("TUTTI_SOC_NAME", "Ascend310P3", 1);
    EXPECT_STREQ(aclrtGetSocName(), "Ascend310P3");
    int32_t can = 0, major = -1, minor = -1, patch = -1;
    EXPECT_OK(aclrtDeviceCanAccessPeer(&can, 0, 1));
    EXPECT_EQ(can, 1);
    EXPECT_OK(aclrtDeviceEnablePeerAccess(1, 0));
    EXPECT_EQ(aclrtDeviceEnablePeerAccess(8, 0), ACL_ERROR_RT_INVALID_DEVICEID);
    EXPECT_OK(aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_INFNAN));
    EXPECT_EQ(aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_SATURATION),
              ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    EXPECT_OK(aclrtGetVersion(&major, &minor, &patch));
    EXPECT_EQ((Ints{major, minor, patch}),
              (Ints{TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH}));
  });
}

TEST(Acl, AProfilingSessionSucceeds) {
  alone([] {
    uint32_t device = 0;
    EXPECT_OK(aclprofInit("out", 3));
    const aclprofConfig* config =
        aclprofCreateConfig(&device, 1, ACL_AICORE_NONE, nullptr, ACL_PROF_ACL_API);
    EXPECT_OK(aclprofStart(config));
    EXPECT_OK(aclprofStop(config));
    EXPECT_OK(aclprofDestroyConfig(config));
    EXPECT_EQ(aclprofStart(config), kRefused);
    EXPECT_OK(aclprofFinalize());
  });
}

TEST(Acl, BadArgumentsTouchNothing) {
  alone([] {
    const OnDevice memory(Ints{1, 2});
    const Ints three{7, 8, 9};
    EXPECT_EQ(aclrtMemcpy(memory, 8, three.data(), 12, ACL_MEMCPY_DEFAULT),
              ACL_ERROR_INVALID_PARAM);
    EXPECT_EQ(aclrtMemset(memory, 8, 0, 9), ACL_ERROR_INVALID_PARAM);
    EXPECT_OK(aclrtMemset(memory, 8, 0xff, 4));
    EXPECT_EQ(memory.read(), (Ints{-1, 2}));
    void* huge = nullptr;
    EXPECT_EQ(aclrtMallocHost(&huge, size_t{1} << 60), ACL_ERROR_BAD_ALLOC);

    aclrtStream stream = new_stream();
    EXPECT_EQ(aclrtSynchronizeEvent(stream), ACL_ERROR_INVALID_PARAM);
    EXPECT_OK(aclrtDestroyStream(stream));
    EXPECT_REFUSED(aclrtDestroyStream(stream), ACL_ERROR_INVALID_PARAM, "destroyed");
  });
}

TEST(Acl, AWaitOnASyncEventMayPrecedeItsRecord) {
  alone([] {
    aclrtStream producer = new_stream();
    aclrtStream consumer = new_stream();
    aclrtEvent ready = new_event(ACL_EVENT_SYNC);
    const OnDevice middle(blank(1)), result(blank(1));
    for (int round = 0; round < 6; ++round) {
      if (round < 3) {
        EXPECT_OK(aclrtStreamWaitEvent(consumer, ready));
        EXPECT_OK(aclrtResetEvent(ready, consumer));
        EXPECT_OK(copy_on(consumer, result, middle));
      }
      EXPECT_OK(copy_on(producer, middle, &round));
      EXPECT_OK(aclrtRecordEvent(ready, producer));
      if (round >= 3) {  // the usual order, with no reset
        EXPECT_OK(aclrtStreamWaitEvent(consumer, ready));
        EXPECT_OK(copy_on(consumer, result, middle));
      }
      EXPECT_EQ(result.read(consumer), Ints{round});
    }
    EXPECT_OK(aclrtSynchronizeDevice());
    EXPECT_OK(aclrtDestroyEvent(ready));
  });
}

TEST(Acl, OnlyASyncEventHoldsAStreamWithoutARecordUntilTheTimeout) {
  alone([] {
    EXPECT_OK(aclrtSetOpWaitTimeout(1));
    aclrtEvent start = nullptr;
    EXPECT_OK(aclrtCreateEvent(&start));
    aclrtEvent end = new_event(ACL_EVENT_TIME_LINE);
    EXPECT_OK(aclrtStreamWaitEvent(nullptr, start));
    EXPECT_OK(aclrtRecordEvent(start, nullptr));
    EXPECT_OK(aclrtSynchronizeEvent(start));

    EXPECT_OK(aclrtStreamWaitEvent(nullptr, new_event(ACL_EVENT_SYNC)));
    EXPECT_REFUSED(aclrtSynchronizeDevice(), ACL_ERROR_RT_WAIT_TIMEOUT, "device 0");
    EXPECT_OK(aclrtRecordEvent(end, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    float ms = 0;
    EXPECT_OK(aclrtEventElapsedTime(&ms, start, end));
    EXPECT_GE(ms, 999);
  });
}

TEST(Acl, AStuckStreamKeepsNeitherAThreadNorAProcessFromEnding) {
  alone([] {
    aclrtEvent never = new_event(ACL_EVENT_SYNC);
    std::jthread([&] { EXPECT_OK(aclrtStreamWaitEvent(nullptr, never)); }).join();
    EXPECT_OK(aclrtStreamWaitEvent(new_stream(), never));
  });
}

}  // namespace
}  // namespace tutti::test
