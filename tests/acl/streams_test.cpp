// Queries, timed synchronises, failure modes, callbacks and blocking launches.

#include <pthread.h>

#include <latch>
#include <stdexcept>

#include "gate.hpp"

namespace tutti::test {
namespace {

TEST(AclStreams, QueriesSayWhetherWorkHasRun) {
  alone([] {
    aclrtStream producer = nullptr;
    EXPECT_OK(aclrtCreateStreamWithConfig(&producer, 3, ACL_STREAM_FAST_LAUNCH));
    aclrtStream consumer = new_stream();
    for (const uint32_t flag : {ACL_EVENT_SYNC, ACL_EVENT_CAPTURE_STREAM_PROGRESS}) {
      aclrtEvent event = new_event(flag);
      const auto complete = [&] {
        aclrtStreamStatus stream{};
        aclrtEventRecordedStatus record{};
        aclrtEventWaitStatus wait{};
        EXPECT_OK(aclrtStreamQuery(producer, &stream));
        EXPECT_OK(aclrtQueryEventStatus(event, &record));
        EXPECT_OK(aclrtQueryEventWaitStatus(event, &wait));
        return Ints{stream == ACL_STREAM_STATUS_COMPLETE,
                    record == ACL_EVENT_RECORDED_STATUS_COMPLETE,
                    wait == ACL_EVENT_WAIT_STATUS_COMPLETE};
      };
      EXPECT_EQ(complete(), (Ints{1, 1, 1}));
      const Gate before_record(producer), before_wait(consumer);
      EXPECT_OK(aclrtRecordEvent(event, producer));
      EXPECT_OK(aclrtStreamWaitEvent(consumer, event));
      EXPECT_OK(aclrtResetEvent(event, consumer));
      EXPECT_EQ(complete(), (Ints{0, 0, 0}));
      before_record.open();
      EXPECT_OK(aclrtSynchronizeStream(producer));
      EXPECT_EQ(complete(), (Ints{1, 1, 0}));
      before_wait.open();
      EXPECT_OK(aclrtSynchronizeStream(consumer));
      EXPECT_EQ(complete(), (Ints{1, 1, 1}));
    }
  });
}

TEST(AclStreams, AnExpiredSynchroniseLeavesTheWorkQueued) {
  alone([] {
    const OnDevice data(Ints{0, 5});
    aclrtEvent filled = new_event(ACL_EVENT_TIME_LINE);
    const Gate gate(nullptr);
    EXPECT_EQ(aclrtMemsetAsync(data, 4, 1, 8, nullptr), kRefused);
    EXPECT_OK(fill_on(nullptr, data, 0xff));
    EXPECT_OK(aclrtRecordEvent(filled, nullptr));
    for (const int ms : {0, 5}) {
      EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(nullptr, ms), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      EXPECT_EQ(aclrtSynchronizeDeviceWithTimeout(ms), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      EXPECT_EQ(aclrtSynchronizeEventWithTimeout(filled, ms), ACL_ERROR_RT_EVENT_SYNC_TIMEOUT);
    }
    EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(nullptr, -2), kRefused);
    EXPECT_EQ(data.data()[0], 0);
    gate.open();
    EXPECT_OK(aclrtSynchronizeEventWithTimeout(filled, 60'000));
    EXPECT_OK(aclrtSynchronizeDeviceWithTimeout(60'000));
    EXPECT_EQ(data.read(), (Ints{-1, 5}));
  });
}

TEST(AclStreams, TheFailureModeSaysWhetherLaterWorkRuns) {
  alone([] {
    auto fail = [] { throw std::runtime_error("no luck"); };
    for (const uint64_t mode : {ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE}) {
      const OnDevice data(Ints{0});
      EXPECT_OK(aclrtSetStreamFailureMode(nullptr, mode));
      EXPECT_OK(launch(nullptr, fail));
      EXPECT_OK(fill_on(nullptr, data, 0xff));
      EXPECT_REFUSED(aclrtSynchronizeStreamWithTimeout(nullptr, 60'000), ACL_ERROR_FAILURE,
                     "no luck");
      EXPECT_EQ(data.read(), Ints{mode == ACL_CONTINUE_ON_FAILURE ? -1 : 0});
    }
  });
}

TEST(AclStreams, AForcedDestructionDropsTheWorkWithoutWaiting) {
  alone([] {
    const OnDevice data(Ints{0});
    aclrtStream stream = new_stream();
    aclrtEvent end = new_event(ACL_EVENT_TIME_LINE);
    const Gate gate(stream);
    EXPECT_OK(fill_on(stream, data, 0xff));
    EXPECT_OK(aclrtRecordEvent(end, stream));
    EXPECT_OK(aclrtDestroyStreamForce(stream));
    EXPECT_OK(aclrtSynchronizeDevice());
    gate.open();
    EXPECT_REFUSED(aclrtSynchronizeEvent(end), ACL_ERROR_FAILURE, "cancelled");
    EXPECT_EQ(data.read(), Ints{0});
  });
}

TEST(AclStreams, ATimestampIsTheTimeOfTheRecord) {
  alone([] {
    const auto now = [] { return Clock::now().time_since_epoch() / std::chrono::microseconds(1); };
    aclrtEvent event = new_event(ACL_EVENT_TIME_LINE);
    uint64_t stamp = 0;
    EXPECT_EQ(aclrtEventGetTimestamp(event, &stamp), kRefused);
    const uint64_t before = now() - 1;
    EXPECT_OK(aclrtRecordEvent(event, nullptr));
    EXPECT_OK(aclrtSynchronizeEvent(event));
    EXPECT_OK(aclrtEventGetTimestamp(event, &stamp));
    EXPECT_GE(stamp, before);
    EXPECT_LE(stamp, now() + kPromptly / std::chrono::microseconds(1));
  });
}

TEST(AclCallbacks, ABlockingOneRunsBetweenEarlierAndLaterWork) {
  alone([] {
    const OnDevice data(Ints{0}), result(Ints{0});
    auto triple = [&] { *data.data() *= 3; };
    EXPECT_OK(fill_on(nullptr, data, 0xff));
    EXPECT_OK(launch(nullptr, triple));
    EXPECT_OK(aclrtLaunchHostFunc(nullptr, invoke<decltype(triple)>, &triple));
    EXPECT_OK(copy_on(nullptr, result, data));
    EXPECT_EQ(result.read(), Ints{-9});
  });
}

TEST(AclCallbacks, OneThatDoesNotBlockLetsLaterWorkPass) {
  alone([] {
    std::latch passed(1);
    bool ended = false;
    auto first = [&] {
      passed.wait();
      ended = true;
    };
    auto second = [&] { passed.count_down(); };
    EXPECT_OK(launch(nullptr, first, ACL_CALLBACK_NO_BLOCK));
    EXPECT_OK(launch(nullptr, second));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_TRUE(ended);
  });
}

TEST(AclCallbacks, ASubscriberRunsThemInsideProcessReport) {
  alone([] {
    const OnDevice data(Ints{0});
    std::vector<pthread_t> threads;
    auto note = [&] { threads.push_back(pthread_self()); };
    EXPECT_OK(aclrtSubscribeReport(pthread_self(), nullptr));
    EXPECT_EQ(aclrtSubscribeReport(1, nullptr), kRefused);
    EXPECT_EQ(aclrtProcessReport(1), ACL_ERROR_RT_WAIT_TIMEOUT);

    EXPECT_OK(launch(nullptr, note));
    EXPECT_OK(fill_on(nullptr, data, 0xff));
    EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(nullptr, 5), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    EXPECT_OK(aclrtProcessReport(-1));
    EXPECT_OK(launch(nullptr, note, ACL_CALLBACK_NO_BLOCK));
    EXPECT_OK(launch(nullptr, note, ACL_CALLBACK_NO_BLOCK));
    EXPECT_EQ(data.read(), Ints{-1});
    EXPECT_EQ(threads.size(), 1);
    EXPECT_OK(aclrtProcessReport(-1));
    EXPECT_EQ(threads.size(), 2);
    EXPECT_OK(aclrtUnSubscribeReport(pthread_self(), nullptr));
    EXPECT_EQ(threads, std::vector(3, pthread_self()));
    EXPECT_EQ(aclrtUnSubscribeReport(pthread_self(), nullptr), kRefused);
  });
}

TEST(AclCallbacks, ASubscriberThatNeverComesIsATimeout) {
  alone([] {
    auto never = [] { ADD_FAILURE(); };
    setenv("TUTTI_TIMEOUT", "0.01", 1);
    EXPECT_OK(aclrtSubscribeReport(pthread_self(), nullptr));
    EXPECT_OK(launch(nullptr, never));
    EXPECT_REFUSED(aclrtSynchronizeStream(nullptr), ACL_ERROR_RT_WAIT_TIMEOUT,
                   "aclrtProcessReport");
  });
}

TEST(AclBlocking, ACallReturnsWithItsResultOrItsFailure) {
  setenv("ASCEND_LAUNCH_BLOCKING", "1", 1);
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    Ints data{rank + 1};
    EXPECT_OK(HcclAllReduce(data.data(), data.data(), 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM,
                            comm, nullptr));
    EXPECT_EQ(data, Ints{3});

    Ints sent{rank};
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclRecv(data.data(), 1, HCCL_DATA_TYPE_INT32, 1 - rank, comm, nullptr));
    EXPECT_OK(HcclSend(sent.data(), 1, HCCL_DATA_TYPE_INT32, 1 - rank, comm, nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_EQ(data, Ints{1 - rank});

    auto fail = [] { throw std::runtime_error("no luck"); };
    EXPECT_REFUSED(launch(nullptr, fail), ACL_ERROR_FAILURE, "no luck");
  });
  unsetenv("ASCEND_LAUNCH_BLOCKING");
}

}  // namespace
}  // namespace tutti::test
