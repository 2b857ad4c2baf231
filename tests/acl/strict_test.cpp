// What TUTTI_STRICT=1 catches, and that it lets right programs pass.

#include <lccl.h>

#include <array>
#include <latch>

#include "gate.hpp"

namespace tutti::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr HcclDataType kElement = HCCL_DATA_TYPE_INT32;

class AclStrict : public ::testing::Test {
 protected:
  void SetUp() override { setenv("TUTTI_STRICT", "1", 1); }
  void TearDown() override { unsetenv("TUTTI_STRICT"); }
};

TEST_F(AclStrict, ASendWaitsForItsReceive) {
  const Latch waited(1);
  on_hccl_ranks(2, Mode::processes, [&](int rank, HcclComm comm) {
    const OnDevice data(Ints{rank + 7});
    if (rank == 0) {
      EXPECT_OK(HcclSend(data, 1, kElement, 1, comm, nullptr));
      EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(nullptr, 50), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
      waited.count_down();
    } else {
      waited.wait();
      EXPECT_OK(HcclRecv(data, 1, kElement, 0, comm, nullptr));
    }
    EXPECT_EQ(data.read(), Ints{7});
  });
}

TEST_F(AclStrict, TwoRanksThatSendFirstAreToldWhyTheyWait) {
  const Latch queued(2), ended(2);
  setenv("HCCL_EXEC_TIMEOUT", "1", 1);
  on_hccl_ranks(2, Mode::processes, [&](int rank, HcclComm comm) {
    const OnDevice data(blank(1));
    const Gate gate(nullptr);
    EXPECT_OK(HcclSend(data, 1, kElement, 1 - rank, comm, nullptr));
    EXPECT_OK(HcclRecv(data, 1, kElement, 1 - rank, comm, nullptr));
    queued.arrive_and_wait();
    gate.open();
    EXPECT_REFUSED(aclrtSynchronizeStream(nullptr), ACL_ERROR_RT_WAIT_TIMEOUT,
                   "a send waits for its receive");
    ended.arrive_and_wait();
  });
  unsetenv("HCCL_EXEC_TIMEOUT");
}

TEST_F(AclStrict, SendsInABatchOrAGroupBlockNoReceive) {
  on_hccl_ranks(2, Mode::threads, [](int rank, HcclComm comm) {
    const uint32_t peer = 1 - rank;
    const OnDevice mine(Ints{rank}), theirs(blank(1)), back(blank(1));
    std::array<HcclSendRecvItem, 2> items{
        {{HCCL_SEND, mine, 1, kElement, peer}, {HCCL_RECV, theirs, 1, kElement, peer}}};
    EXPECT_OK(HcclBatchSendRecv(items.data(), 2, comm, nullptr));
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclSend(theirs, 1, kElement, peer, comm, nullptr));
    EXPECT_OK(HcclRecv(back, 1, kElement, peer, comm, nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_EQ(back.read(), Ints{rank});
  });
}

TEST_F(AclStrict, HostMemoryIsNoDeviceMemory) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    const OnDevice device(blank(2));
    Ints plain(2);
    void* pinned = nullptr;
    EXPECT_OK(aclrtMallocHost(&pinned, 8));
    for (void* host : {static_cast<void*>(plain.data()), pinned}) {
      EXPECT_REFUSED(HcclAllReduce(host, device, 2, kElement, HCCL_REDUCE_SUM, comm, nullptr),
                     HCCL_E_PARA, "the send buffer is host memory");
    }
    EXPECT_REFUSED(fill_on(nullptr, plain.data(), 0), kRefused, "host memory");
    EXPECT_REFUSED(aclrtFree(pinned), kRefused, "aclrtFreeHost");
    EXPECT_OK(aclrtFreeHost(pinned));

    Lcal::LcalComm lcal(0, 1);
    ASSERT_OK(lcal.Init());
    EXPECT_OK(Lcal::Lccl(lcal).AllReduce(lcal.GetCommArgs()->peerMems[0], device, 2,
                                         HCCL_DATA_TYPE_INT8, HCCL_REDUCE_SUM, nullptr,
                                         HCCL_DATA_TYPE_FP32));
    EXPECT_EQ(device.read(), (Ints{0, 0}));
  });
}

TEST_F(AclStrict, ACopyNeedsItsOwnKind) {
  alone([] {
    const OnDevice device(blank(1));
    int32_t host = 0;
    const std::array<void*, 2> sides{&host, device};
    for (int right = 0; right < 4; ++right) {
      for (int given = 0; given <= ACL_MEMCPY_DEFAULT; ++given) {
        const auto kind = static_cast<aclrtMemcpyKind>(given);
        const aclError expected = given == right || kind == ACL_MEMCPY_DEFAULT ? 0 : kRefused;
        EXPECT_EQ(aclrtMemcpy(sides[right % 2], 4, sides[right / 2], 4, kind), expected);
        EXPECT_EQ(aclrtMemcpyAsync(sides[right % 2], 4, sides[right / 2], 4, kind, nullptr),
                  expected);
        EXPECT_OK(aclrtSynchronizeStream(nullptr));
      }
    }
  });
}

TEST_F(AclStrict, ARaceNamesBothOperations) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    const OnDevice data(blank(2)), out(blank(2));
    aclrtStream first = new_stream(), second = new_stream();
    aclrtEvent too_early = new_event(ACL_EVENT_TIME_LINE);
    EXPECT_OK(aclrtRecordEvent(too_early, first));
    EXPECT_OK(fill_on(first, data.data() + 1, 0));
    EXPECT_OK(aclrtStreamWaitEvent(second, too_early));
    EXPECT_EQ(HcclAllReduce(data, out, 2, kElement, HCCL_REDUCE_SUM, comm, second), HCCL_E_PARA);
    EXPECT_THAT(aclGetRecentErrMsg(),
                AllOf(HasSubstr("aclrtMemsetAsync on stream \"#0 of device 0\" writes"),
                      HasSubstr("AllReduce on stream \"#1 of device 0\" reads")));
  });
}

TEST_F(AclStrict, AnEventInsideAGroupPrecedesTheGroupsCalls) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    const OnDevice in(Ints{7}), out(blank(1)), copy(blank(1));
    aclrtStream first = new_stream(), second = new_stream();
    aclrtEvent filled = new_event(ACL_EVENT_TIME_LINE), too_early = new_event(ACL_EVENT_TIME_LINE);
    EXPECT_OK(fill_on(second, in, 0));
    EXPECT_OK(aclrtRecordEvent(filled, second));
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclAllReduce(in, out, 1, kElement, HCCL_REDUCE_SUM, comm, first));
    EXPECT_OK(aclrtStreamWaitEvent(first, filled));
    EXPECT_OK(aclrtRecordEvent(too_early, first));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_OK(aclrtStreamWaitEvent(second, too_early));
    EXPECT_REFUSED(copy_on(second, copy, out), kRefused, "race");
    EXPECT_EQ(out.read(first), Ints{0});
  });
}

TEST_F(AclStrict, AGroupsRaceIsReportedAtItsEnd) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    const OnDevice in(Ints{7}), out(blank(1));
    // The call still runs, so a flag orders the two for the sanitizer.
    std::latch written(1);
    auto tell = [&] { written.count_down(); };
    aclrtStream other = new_stream();
    EXPECT_OK(fill_on(other, in, 0));
    EXPECT_OK(launch(other, tell));
    written.wait();
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclAllReduce(in, out, 1, kElement, HCCL_REDUCE_SUM, comm, nullptr));
    EXPECT_REFUSED(HcclGroupEnd(), HCCL_E_PARA, "race");
    EXPECT_OK(aclrtSynchronizeStream(other));
    EXPECT_EQ(out.read(), Ints{0});
  });
}

TEST_F(AclStrict, ReadsAndDisjointWritesDoNotRace) {
  alone([] {
    const OnDevice in(Ints{7}), out(blank(2));
    EXPECT_OK(copy_on(new_stream(), out, in));
    EXPECT_OK(copy_on(new_stream(), out.data() + 1, in));
    EXPECT_REFUSED(fill_on(nullptr, in, 0), kRefused, "race");
    EXPECT_OK(aclrtSynchronizeDevice());
    EXPECT_EQ(out.read(), (Ints{7, 7}));
  });
}

TEST_F(AclStrict, EventsAndSynchronisesOrderStreams) {
  alone([] {
    aclrtStream first = new_stream(), between = new_stream(), second = new_stream();
    aclrtEvent event = new_event(ACL_EVENT_TIME_LINE);
    const auto link = [&](aclrtStream from, aclrtStream to) {
      return aclrtRecordEvent(event, from) || aclrtStreamWaitEvent(to, event);
    };
    const std::vector<std::function<aclError()>> orderings{
        [&] { return aclrtSynchronizeStream(first); },
        [&] { return aclrtSynchronizeDevice(); },
        [&] { return aclrtRecordEvent(event, first) || aclrtSynchronizeEvent(event); },
        [&] { return link(first, between) || link(between, second); },
        [&] { return link(first, between) || aclrtSynchronizeStream(between); },
        [&] {
          aclrtStreamStatus status = ACL_STREAM_STATUS_NOT_READY;
          while (status != ACL_STREAM_STATUS_COMPLETE && aclrtStreamQuery(first, &status) == 0)
            std::this_thread::yield();
          return ACL_SUCCESS;
        }};
    for (const auto& order : orderings) {
      const OnDevice data(blank(1));
      EXPECT_OK(fill_on(first, data, 1));
      EXPECT_EQ(fill_on(second, data, 0), kRefused);
      EXPECT_OK(order());
      EXPECT_OK(fill_on(second, data, 0));
      EXPECT_EQ(data.read(second), Ints{0});
    }
  });
}

TEST_F(AclStrict, WorkBehindAnEarlyWaitIsJudgedOnceItsRecordIsKnown) {
  alone([] {
    const OnDevice data(blank(1)), other(blank(1)), out(blank(1));
    aclrtStream producer = new_stream(), consumer = new_stream();
    aclrtEvent ready = new_event(ACL_EVENT_SYNC);
    EXPECT_OK(aclrtStreamWaitEvent(consumer, ready));
    EXPECT_OK(aclrtResetEvent(ready, consumer));
    EXPECT_OK(copy_on(consumer, out, data));
    EXPECT_OK(fill_on(producer, data, 0));
    EXPECT_OK(aclrtRecordEvent(ready, producer));
    EXPECT_EQ(out.read(consumer), Ints{0});

    // Nothing that the checker knows orders a third stream's write. A flag does, for the sanitizer.
    std::latch written(1);
    auto tell = [&] { written.count_down(); };
    aclrtStream third = new_stream();
    EXPECT_OK(fill_on(third, other, 0));
    EXPECT_OK(launch(third, tell));
    written.wait();
    EXPECT_OK(aclrtStreamWaitEvent(consumer, ready));
    EXPECT_OK(copy_on(consumer, out, other));
    EXPECT_OK(aclrtRecordEvent(ready, producer));
    EXPECT_REFUSED(aclrtSynchronizeStream(consumer), kRefused, "race");
    EXPECT_OK(aclrtSynchronizeStream(third));
  });
}

TEST_F(AclStrict, AReplayRacesAsItsWorkWould) {
  alone([] {
    const OnDevice data(blank(1));
    aclmdlRI model = nullptr;
    EXPECT_OK(aclmdlRICaptureBegin(nullptr, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
    EXPECT_OK(fill_on(nullptr, data, 0));
    EXPECT_OK(aclmdlRICaptureEnd(nullptr, &model));
    EXPECT_OK(fill_on(new_stream(), data, 1));
    EXPECT_REFUSED(aclmdlRIExecuteAsync(model, nullptr), kRefused, "captured aclrtMemsetAsync");
  });
}

}  // namespace
}  // namespace tutti::test
