// HCCL.

#include <atb/comm.h>

#include <array>
#include <cstring>

#include "fixtures.hpp"

namespace tutti::test {
namespace {

constexpr auto kInt = HCCL_DATA_TYPE_INT32;
constexpr auto kSum = HCCL_REDUCE_SUM;
using Counts = std::vector<uint64_t>;

HcclCommConfig new_config() {
  HcclCommConfig config;
  HcclCommConfigInit(&config);
  return config;
}

std::string name_of(HcclComm comm) {
  char name[COMM_NAME_MAX_LENGTH] = "";
  EXPECT_OK(HcclGetCommName(comm, name));
  return name;
}

class Hccl : public ::testing::TestWithParam<Mode> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Hccl, ::testing::Values(Mode::processes, Mode::threads));

TEST_P(Hccl, EvenCollectives) {
  on_hccl_ranks(3, GetParam(), [](int rank, HcclComm comm) {
    uint32_t id = 9, size = 9;
    EXPECT_OK(HcclGetRankId(comm, &id));
    EXPECT_OK(HcclGetRankSize(comm, &size));
    EXPECT_EQ(std::pair(id, size), std::pair(static_cast<uint32_t>(rank), 3U));
    aclrtStream stream = new_stream();
    const OnDevice in(ramp(rank, 3)), out(blank(3)), one(blank(1));
    const std::pair<HcclReduceOp, Ints> reductions[] = {{kSum, {300, 303, 306}},
                                                        {HCCL_REDUCE_PROD, {0, 20301, 41208}},
                                                        {HCCL_REDUCE_MAX, {200, 201, 202}},
                                                        {HCCL_REDUCE_MIN, {0, 1, 2}}};
    for (const auto& [op, expected] : reductions) {
      EXPECT_OK(HcclAllReduce(in, out, 3, kInt, op, comm, stream));
      EXPECT_EQ(out.read(stream), expected);
    }
    EXPECT_OK(HcclReduce(in, rank == 1 ? static_cast<void*>(one) : nullptr, 1, kInt, kSum, 1, comm,
                         stream));
    EXPECT_EQ(one.read(stream), Ints{rank == 1 ? 300 : -1});
    EXPECT_OK(
        HcclScatter(rank == 2 ? static_cast<void*>(in) : nullptr, one, 1, kInt, 2, comm, stream));
    EXPECT_EQ(one.read(stream), Ints{200 + rank});
    EXPECT_OK(HcclReduceScatter(in, one, 1, kInt, kSum, comm, stream));
    EXPECT_EQ(one.read(stream), Ints{300 + 3 * rank});
    EXPECT_OK(HcclAllGather(in, out, 1, kInt, comm, stream));
    EXPECT_EQ(out.read(stream), (Ints{0, 100, 200}));
    EXPECT_OK(HcclAlltoAll(in, 1, kInt, out, 1, kInt, comm, stream));
    EXPECT_EQ(out.read(stream), (Ints{rank, 100 + rank, 200 + rank}));
    EXPECT_OK(HcclBroadcast(in, 3, kInt, 1, comm, stream));
    EXPECT_OK(HcclBarrier(comm, stream));
    EXPECT_EQ(in.read(stream), ramp(1, 3));
    EXPECT_OK(aclrtDestroyStream(stream));
  });
}

TEST_P(Hccl, UnevenCollectivesLeaveGapsAlone) {
  on_hccl_ranks(2, GetParam(), [](int rank, HcclComm comm) {
    const OnDevice in(ramp(rank, 4)), gathered(blank(4)), reduced(blank(2)), mixed(blank(5)),
        packed(blank(4));
    const Counts counts{1, 2}, offsets{3, 0};
    EXPECT_OK(HcclAllGatherV(in, counts[rank], gathered, counts.data(), offsets.data(), kInt, comm,
                             nullptr));
    EXPECT_EQ(gathered.read(), (Ints{100, 101, -1, 0}));
    EXPECT_OK(HcclReduceScatterV(in, counts.data(), offsets.data(), reduced, counts[rank], kInt,
                                 kSum, comm, nullptr));
    EXPECT_EQ(reduced.read(), (rank == 0 ? Ints{106, -1} : Ints{100, 102}));
    EXPECT_OK(HcclAlltoAllV(in, counts.data(), offsets.data(), kInt, mixed,
                            Counts(2, counts[rank]).data(), offsets.data(), kInt, comm, nullptr));
    EXPECT_EQ(mixed.read(), (rank == 0 ? Ints{103, -1, -1, 3, -1} : Ints{100, 101, -1, 0, 1}));
    EXPECT_OK(HcclAlltoAllVC(in, Counts{1, 3, 2, 0}.data(), kInt, packed, kInt, comm, nullptr));
    EXPECT_EQ(packed.read(), (rank == 0 ? Ints{0, 100, 101, -1} : Ints{1, 2, 3, -1}));
  });
}

TEST_P(Hccl, LargeMessagesOfABatchOrAGroupDoNotBlockEachOther) {
  on_hccl_ranks(3, GetParam(), [](int rank, HcclComm comm) {
    constexpr uint64_t kCount = 1 << 19;
    const uint32_t next = (rank + 1) % 3, previous = (rank + 2) % 3;
    const OnDevice in(Ints(kCount, rank)), out(blank(kCount)), sum(Ints{rank});
    HcclSendRecvItem items[] = {{HCCL_RECV, out, kCount, kInt, previous},
                                {HCCL_SEND, in, kCount, kInt, next}};
    EXPECT_OK(HcclBatchSendRecv(items, 2, comm, nullptr));
    EXPECT_TRUE(out.read() == Ints(kCount, previous));

    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclRecv(out, kCount, kInt, next, comm, nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_OK(HcclAllReduce(sum, sum, 1, kInt, kSum, comm, nullptr));
    EXPECT_OK(HcclSend(in, kCount, kInt, previous, comm, nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_TRUE(out.read() == Ints(kCount, next));
    EXPECT_EQ(sum.read(), Ints{3});
    EXPECT_EQ(HcclGroupEnd(), HCCL_E_PARA);
  });
}

TEST(HcclGroups, KeepTheOrderOfCollectivesOnSeveralStreams) {
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    aclrtStream middle = rank == 0 ? new_stream() : nullptr;
    const OnDevice first(Ints{1}), second(Ints{10}), third(Ints{100});
    EXPECT_OK(HcclGroupStart());
    EXPECT_OK(HcclAllReduce(first, first, 1, kInt, kSum, comm, nullptr));
    EXPECT_OK(HcclAllReduce(second, second, 1, kInt, kSum, comm, middle));
    EXPECT_OK(HcclAllReduce(third, third, 1, kInt, kSum, comm, nullptr));
    EXPECT_OK(HcclGroupEnd());
    EXPECT_EQ(first.read(), Ints{2});
    EXPECT_EQ(second.read(middle), Ints{20});
    EXPECT_EQ(third.read(), Ints{200});
  });
}

TEST(HcclGroups, EndWithTheReasonForWhichACallWasRefused) {
  on_hccl_ranks(2, Mode::processes, [](int, HcclComm comm) {
    const OnDevice data(Ints{1});
    EXPECT_OK(HcclGroupStart());
    EXPECT_EQ(HcclAllReduce(nullptr, data, 1, kInt, kSum, comm, nullptr), HCCL_E_PTR);
    EXPECT_OK(HcclAllReduce(data, data, 1, kInt, kSum, comm, nullptr));
    EXPECT_REFUSED(HcclGroupEnd(), HCCL_E_PTR, "the send buffer is null");
    EXPECT_OK(HcclAllReduce(data, data, 1, kInt, kSum, comm, nullptr));
    EXPECT_EQ(data.read(), Ints{2});
  });
}

TEST_P(Hccl, SubgroupsNeedOnlyTheirMembers) {
  on_hccl_ranks(3, GetParam(), [](int rank, HcclComm comm) {
    HcclCommConfig config = new_config();
    HcclComm sub = &config, other = nullptr;
    if (rank == 1) {
      EXPECT_OK(HcclCreateSubCommConfig(&comm, 0, nullptr, 0xFFFFFFFF, 0, &config, &sub));
      EXPECT_EQ(sub, nullptr);
      return;
    }
    uint32_t members[] = {2, 0};
    const uint32_t place = rank == 2 ? 0 : 1;
    EXPECT_EQ(HcclCreateSubCommConfig(&comm, 2, members, 7, 1 - place, &config, &sub), HCCL_E_PARA);
    for (const uint32_t megabytes : {0xffffffff, 1U}) {
      config.hcclBufferSize = megabytes;
      ASSERT_OK(HcclCreateSubCommConfig(&comm, 2, members, 7, place, &config, &sub));
      EXPECT_EQ(name_of(sub), name_of(comm) + "_sub_7");
      EXPECT_REFUSED(HcclCreateSubCommConfig(&comm, 2, members, 7, place, &config, &other),
                     HCCL_E_PARA, "already");
      uint32_t only_me[] = {place};
      EXPECT_REFUSED(HcclCreateSubCommConfig(&sub, 1, only_me, 8, 0, &config, &other), HCCL_E_PARA,
                     "is a subgroup");
      const OnDevice in(Ints{rank}), out(blank(2));
      EXPECT_OK(HcclAllGather(in, out, 1, kInt, sub, nullptr));
      EXPECT_EQ(out.read(), (Ints{2, 0}));
      EXPECT_OK(HcclCommDestroy(sub));
    }
  });
}

TEST_P(Hccl, AtbMakesCommunicatorsWithoutAnId) {
  on_ranks(3, GetParam(), [](int rank) {
    char first[128], second[128];
    EXPECT_EQ(atb::Comm::CreateHcclComm(rank, 3, 3, first), nullptr);
    EXPECT_EQ(atb::Comm::CreateHcclComm(3, 0, 3, first), nullptr);
    HcclComm one = atb::Comm::CreateHcclComm(rank, 0, 3, first);
    HcclComm two = atb::Comm::CreateHcclComm(rank, 2, 3, second);
    EXPECT_EQ(name_of(one), first);
    EXPECT_STRNE(first, second);
    EXPECT_OK(HcclBroadcast(first, 128, HCCL_DATA_TYPE_INT8, 1, two, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(name_of(one), first) << "every rank has the same name";
    EXPECT_OK(atb::Comm::DestoryHcclComm(one));
    EXPECT_OK(atb::Comm::DestroyHcclComm(two));
    EXPECT_EQ(atb::Comm::DestoryHcclComm(nullptr), atb::ERROR_INVALID_PARAM);
    EXPECT_EQ(atb::Comm::DestoryHcclComm(first), atb::ERROR_HCCL_FAIL);
  });
}

TEST(HcclJobs, TheSuffixKeepsThemApart) {
  on_ranks(4, Mode::processes, [](int process) {
    const std::string suffix = std::to_string(getppid()) + "_job_" + std::to_string(process / 2);
    setenv("ATB_SHARE_MEMORY_NAME_SUFFIX", suffix.c_str(), 1);
    char name[128];
    HcclComm comm = atb::Comm::CreateHcclComm(process % 2, 0, 2, name);
    const OnDevice sum(Ints{process});
    EXPECT_OK(HcclAllReduce(sum, sum, 1, kInt, kSum, comm, nullptr));
    EXPECT_EQ(sum.read(), Ints{process < 2 ? 1 : 5});
  });
}

TEST(HcclJobs, OneThreadDrivesAllDevices) {
  alone([] {
    int32_t devices[] = {5, 2, 5};
    HcclComm comms[3];
    EXPECT_REFUSED(HcclCommInitAll(3, devices, comms), HCCL_E_PARA, "twice");
    ASSERT_OK(HcclCommInitAll(2, devices, comms));
    const OnDevice<> data[] = {OnDevice(Ints{3}), OnDevice(Ints{4})};
    for (const int rank : {0, 1}) {
      EXPECT_OK(aclrtSetDevice(devices[rank]));
      EXPECT_OK(HcclAllReduce(data[rank], data[rank], 1, kInt, kSum, comms[rank], nullptr));
    }
    for (const int rank : {0, 1}) {
      EXPECT_OK(aclrtSetDevice(devices[rank]));
      EXPECT_EQ(data[rank].read(), Ints{7});
    }
    for (const int rank : {0, 1}) EXPECT_OK(HcclCommDestroy(comms[rank]));
  });
}

TEST(HcclTypes, EachIsReducedAsItself) {
  struct Case {
    HcclDataType type;
    HcclReduceOp op;
    std::array<uint64_t, 2> given;
    uint64_t expected;
  };
  constexpr auto kMax = HCCL_REDUCE_MAX;
  constexpr uint64_t kAll = ~uint64_t{0};
  // The floats add 1 and 2. The integers compare 1 with all bits set.
  static constexpr Case kCases[] = {
      {HCCL_DATA_TYPE_INT8, kMax, {1, kAll}, 1},
      {HCCL_DATA_TYPE_INT16, kMax, {0x100, kAll}, 0x100},
      {HCCL_DATA_TYPE_INT32, kMax, {0x10000, kAll}, 0x10000},
      {HCCL_DATA_TYPE_INT64, kMax, {0x100000000, kAll}, 0x100000000},
      {HCCL_DATA_TYPE_UINT8, kMax, {1, kAll}, 0xff},
      {HCCL_DATA_TYPE_UINT16, kMax, {1, kAll}, 0xffff},
      {HCCL_DATA_TYPE_UINT32, kMax, {1, kAll}, 0xffffffff},
      {HCCL_DATA_TYPE_UINT64, kMax, {1, kAll}, kAll},
      {HCCL_DATA_TYPE_FP8E4M3, kSum, {0x38, 0x40}, 0x44},
      {HCCL_DATA_TYPE_FP8E5M2, kSum, {0x3c, 0x40}, 0x42},
      {HCCL_DATA_TYPE_FP16, kSum, {0x3c00, 0x4000}, 0x4200},
      {HCCL_DATA_TYPE_BFP16, kSum, {0x3f80, 0x4000}, 0x4040},
      {HCCL_DATA_TYPE_FP32, kSum, {0x3f800000, 0x40000000}, 0x40400000},
      {HCCL_DATA_TYPE_FP64, kSum, {0x3ff0ULL << 48, 0x4000ULL << 48}, 0x4008ULL << 48}};
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    for (const Case& test : kCases) {
      uint64_t in = test.given[rank], out = 0;
      EXPECT_OK(HcclAllReduce(&in, &out, 1, test.type, test.op, comm, nullptr));
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
      EXPECT_EQ(out, test.expected) << "type " << test.type;
    }
  });
}

TEST(HcclTypes, ThreeAreMovedButNotReduced) {
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    const OnDevice in(ramp(rank, 4)), out(blank(8));
    for (const auto type : {HCCL_DATA_TYPE_INT128, HCCL_DATA_TYPE_HIF8, HCCL_DATA_TYPE_FP8E8M0}) {
      EXPECT_REFUSED(HcclAllReduce(in, out, 1, type, kSum, comm, nullptr), HCCL_E_NOT_SUPPORT,
                     "not supported");
      const uint64_t count = type == HCCL_DATA_TYPE_INT128 ? 1 : 16;
      EXPECT_OK(aclrtMemset(out, 32, 0, 32));
      EXPECT_OK(HcclAllGatherV(in, count, out, Counts{count, count}.data(), Counts{count, 0}.data(),
                               type, comm, nullptr));
      EXPECT_EQ(out.read(), (Ints{100, 101, 102, 103, 0, 1, 2, 3}));
    }
  });
}

TEST(HcclErrors, CallsThatAllRanksGetWrongLeaveTheCommunicatorUsable) {
  on_hccl_ranks(2, Mode::processes, [](int, HcclComm comm) {
    const OnDevice data(Ints{1, 2});
    EXPECT_EQ(HcclAllReduce(data, data, 2, kInt, kSum, nullptr, nullptr), HCCL_E_PTR);
    EXPECT_REFUSED(HcclAllReduce(nullptr, data, 2, kInt, kSum, comm, nullptr), HCCL_E_PTR,
                   "send buffer");
    EXPECT_EQ(HcclAllReduce(data, data, 2, HCCL_DATA_TYPE_RESERVED, kSum, comm, nullptr),
              HCCL_E_PARA);
    EXPECT_EQ(HcclAllReduce(data, data, 2, kInt, HCCL_REDUCE_RESERVED, comm, nullptr), HCCL_E_PARA);
    EXPECT_EQ(HcclBroadcast(data, 2, kInt, 2, comm, nullptr), HCCL_E_PARA);
    EXPECT_EQ(HcclRecv(data, 2, kInt, 0xffffffff, comm, nullptr), HCCL_E_PARA);
    EXPECT_REFUSED(HcclAlltoAll(data, 1, kInt, data, 2, kInt, comm, nullptr), HCCL_E_PARA, "count");
    EXPECT_OK(HcclAllReduce(data, data, 2, kInt, kSum, comm, nullptr));
    EXPECT_EQ(data.read(), (Ints{2, 4}));
  });
}

TEST(HcclErrors, OneRanksRefusalReachesItsPeer) {
  const Latch heard(2);
  on_hccl_ranks(2, Mode::processes, [&](int rank, HcclComm comm) {
    const OnDevice data(Ints{1});
    const HcclReduceOp op = rank == 0 ? HCCL_REDUCE_RESERVED : kSum;
    EXPECT_EQ(HcclAllReduce(data, data, 1, kInt, op, comm, nullptr),
              rank == 0 ? HCCL_E_PARA : HCCL_SUCCESS);
    if (rank == 1) {
      EXPECT_EQ(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE);
      HcclResult error = HCCL_SUCCESS;
      EXPECT_OK(HcclGetCommAsyncError(comm, &error));
      EXPECT_EQ(error, HCCL_E_PARA);
      EXPECT_THAT(HcclGetErrorString(error), ::testing::HasSubstr("different calls"));
    }
    heard.arrive_and_wait();
  });
}

TEST(HcclErrors, ARankThatHasLeftIsNamed) {
  on_hccl_ranks(2, Mode::processes, [](int rank, HcclComm comm) {
    if (rank == 1) return;
    EXPECT_OK(HcclBarrier(comm, nullptr));
    EXPECT_REFUSED(aclrtSynchronizeStream(nullptr), ACL_ERROR_FAILURE, "rank 1");
    HcclResult error = HCCL_SUCCESS;
    EXPECT_OK(HcclGetCommAsyncError(comm, &error));
    EXPECT_EQ(error, HCCL_E_REMOTE);
  });
}

TEST(HcclErrors, TheConfigurationOverridesTheEnvironment) {
  HcclRootInfo root;
  ASSERT_OK(HcclGetRootInfo(&root));
  const Latch timed_out(1);
  on_ranks(2, Mode::processes, [&](int rank) {
    setenv("HCCL_EXEC_TIMEOUT", "0", 1);
    setenv("HCCL_BUFFSIZE", rank == 0 ? "1" : "200", 1);  // ranks must agree on their staging
    HcclCommConfig config = new_config();
    config.hcclExecTimeOut = 1;
    config.hcclBufferSize = 2;
    std::strcpy(config.hcclCommName, "grads");
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfoConfig(2, &root, rank, &config, &comm));
    EXPECT_EQ(name_of(comm), "grads");
    if (rank == 1) return timed_out.wait();
    EXPECT_OK(HcclBarrier(comm, nullptr));
    EXPECT_REFUSED(aclrtSynchronizeStream(nullptr), ACL_ERROR_RT_WAIT_TIMEOUT, "grads");
    timed_out.count_down();
  });
}

TEST(HcclErrors, SettingsAreChecked) {
  alone([] {
    HcclRootInfo root{};
    HcclComm comm = nullptr;
    EXPECT_EQ(HcclCommInitRootInfo(1, &root, 0, &comm), HCCL_E_PARA);
    ASSERT_OK(HcclGetRootInfo(&root));
    const char* variables[][3] = {{"HCCL_BUFFSIZE", "0", "1"},
                                  {"HCCL_DETERMINISTIC", "maybe", "strict"},
                                  {"HCCL_CONNECT_TIMEOUT", "119", "7200"},
                                  {"HCCL_EXEC_TIMEOUT", "1s", "0"},
                                  {"HCCL_IF_IP", "127.0.0", "::1"},
                                  {"HCCL_SOCKET_IFNAME", "^=", "^=eth0,lo"},
                                  {"HCCL_SOCKET_FAMILY", "AF_UNIX", "AF_INET6"},
                                  {"HCCL_IF_BASE_PORT", "65521", "1024"}};
    for (const auto* variable : variables) {
      setenv(variable[0], variable[1], 1);
      EXPECT_REFUSED(HcclCommInitRootInfo(1, &root, 0, &comm), HCCL_E_PARA, variable[0]);
      setenv(variable[0], variable[2], 1);
    }
    HcclCommConfig config{};
    EXPECT_REFUSED(HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm), HCCL_E_PARA,
                   "HcclCommConfigInit");
    config = new_config();
    EXPECT_OK(HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm));
    config.hcclBufferSize = 0;
    EXPECT_REFUSED(HcclCommInitRootInfoConfig(1, &root, 0, &config, &comm), HCCL_E_PARA,
                   "hcclBufferSize");
  });
}

}  // namespace
}  // namespace tutti::test
