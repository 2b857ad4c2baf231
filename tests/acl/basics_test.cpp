// Devices, arguments and events.

#include <array>
#include <cstring>

#include "cann/fixtures.hpp"

namespace tutti::test {
namespace {

void copy_on(aclrtStream stream, void* to, const void* from) {
  EXPECT_OK(aclrtMemcpyAsync(to, 4, from, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
}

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
        copy_on(consumer, result, middle);
      }
      copy_on(producer, middle, &round);
      EXPECT_OK(aclrtRecordEvent(ready, producer));
      if (round >= 3) {  // the usual order, with no reset
        EXPECT_OK(aclrtStreamWaitEvent(consumer, ready));
        copy_on(consumer, result, middle);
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
