// Capture and replay.

#include "gate.hpp"

namespace tutti::test {
namespace {

aclmdlRI capture(aclrtStream stream, const std::function<void()>& work) {
  aclmdlRI model = nullptr;
  EXPECT_OK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
  work();
  EXPECT_OK(aclmdlRICaptureEnd(stream, &model));
  return model;
}

TEST(AclCapture, WorkRunsAtEachReplayAndNotBefore) {
  on_hccl_ranks(2, Mode::threads, [](int, HcclComm comm) {
    const OnDevice data(Ints{1});
    auto increment = [&] { ++*data.data(); };
    aclrtStream stream = new_stream();
    aclmdlRI model = capture(stream, [&] {
      EXPECT_OK(launch(stream, increment));
      EXPECT_OK(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, stream));
      EXPECT_REFUSED(aclrtSynchronizeStream(stream), kRefused, "being captured");
      EXPECT_REFUSED(aclrtDestroyStream(stream), kRefused, "being captured");
    });
    EXPECT_EQ(data.read(stream), Ints{1});
    EXPECT_OK(aclrtDestroyStream(stream));
    EXPECT_OK(aclmdlRIExecuteAsync(model, nullptr));
    EXPECT_OK(aclmdlRIExecuteAsync(model, nullptr));
    EXPECT_OK(aclmdlRIDestroy(model));
    EXPECT_EQ(data.read(), Ints{10});
    EXPECT_EQ(aclmdlRIExecuteAsync(model, nullptr), kRefused);
  });
}

TEST(AclCapture, AStreamJoinsByWaitingForACapturedRecord) {
  alone([] {
    setenv("TUTTI_STRICT", "1", 1);
    for (const uint32_t flag : {ACL_EVENT_SYNC, ACL_EVENT_TIME_LINE}) {
      const OnDevice in(Ints{1}), a(blank(1)), b(blank(1)), out(blank(1));
      aclrtStream first = new_stream(), second = new_stream();
      aclrtEvent fork = new_event(flag), join = new_event(flag);
      const auto work = [&] {
        EXPECT_OK(copy_on(first, a, in));
        EXPECT_OK(aclrtRecordEvent(fork, first));
        EXPECT_OK(aclrtStreamWaitEvent(second, fork));
        EXPECT_OK(copy_on(second, b, a));
        EXPECT_OK(aclrtRecordEvent(join, second));
        EXPECT_OK(aclrtStreamWaitEvent(first, join));
        EXPECT_OK(copy_on(first, out, b));
      };
      aclmdlRI model = capture(first, work);
      EXPECT_EQ(b.read(second), blank(1));
      for (const int value : {2, 3, 4, 5}) {
        *in.data() = value;
        value % 2 == 0 ? void(aclmdlRIExecuteAsync(model, first)) : work();
        EXPECT_EQ(out.read(first), Ints{value});
      }
    }
  });
}

TEST(AclCapture, OnlyAnExternalEventLinksAReplayWithOtherWork) {
  alone([] {
    const OnDevice in(blank(1)), out(blank(1));
    aclrtStream stream = new_stream();
    aclrtEvent plain = new_event(ACL_EVENT_TIME_LINE);
    aclrtEvent ready = new_event(ACL_EVENT_EXTERNAL), done = new_event(ACL_EVENT_EXTERNAL);
    EXPECT_OK(aclrtRecordEvent(plain, nullptr));
    aclmdlRI model = capture(stream, [&] {
      EXPECT_REFUSED(aclrtStreamWaitEvent(stream, plain), kRefused, "ACL_EVENT_EXTERNAL");
      EXPECT_OK(aclrtStreamWaitEvent(stream, ready));
      EXPECT_OK(aclrtResetEvent(ready, stream));
      EXPECT_OK(copy_on(stream, out, in));
      EXPECT_OK(aclrtRecordEvent(done, stream));
    });
    for (const int value : {1, 2}) {
      EXPECT_OK(aclmdlRIExecuteAsync(model, stream));
      EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 5), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      EXPECT_OK(copy_on(nullptr, in, &value));
      EXPECT_OK(aclrtRecordEvent(ready, nullptr));
      EXPECT_OK(aclrtStreamWaitEvent(nullptr, done));
      EXPECT_OK(aclrtResetEvent(done, nullptr));
      EXPECT_EQ(out.read(), Ints{value});
    }
    EXPECT_OK(aclrtDestroyStream(stream));
  });
}

TEST(AclCapture, AReplayOnFreedMemoryIsRefused) {
  alone([] {
    int32_t* data = new_int(1);
    aclmdlRI model = capture(nullptr, [&] { EXPECT_OK(fill_on(nullptr, data, 0)); });
    EXPECT_OK(aclrtFree(data));
    const OnDevice next_owner(Ints{7});
    EXPECT_REFUSED(aclmdlRIExecuteAsync(model, nullptr), kRefused,
                   "aclrtMemsetAsync has been freed");
    EXPECT_EQ(next_owner.read(), Ints{7});
  });
}

TEST(AclCapture, AFreeDuringACaptureSparesEarlierWork) {
  alone([] {
    const OnDevice out(blank(1));
    int32_t* in = new_int(7);
    const Gate gate(nullptr);
    EXPECT_OK(copy_on(nullptr, out, in));
    capture(nullptr, [&] { EXPECT_OK(aclrtFree(in)); });
    gate.open();
    EXPECT_EQ(out.read(), Ints{7});
  });
}

}  // namespace
}  // namespace tutti::test
