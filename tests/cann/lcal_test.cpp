// LcalComm, CommArgs, Lccl and their C calls.

#include <lccl.h>
#include <sys/mman.h>

#include <algorithm>

#include "fixtures.hpp"
#include "support/trace_folder.hpp"

namespace tutti::test {
namespace {

using namespace Lcal;

constexpr auto kLcalInt = HCCL_DATA_TYPE_INT32;
constexpr int kBadArgument = LCAL_ERROR_PARA_CHECK_FAIL;
constexpr int64_t kPeerBytes = IPC_DATA_OFFSET + IPC_BUFF_MAX_SIZE;

void on_lcal_ranks(int size, Mode mode, const std::function<void(int, LcalComm&)>& body) {
  on_ranks(size, mode, [&](int rank) {
    LcalComm comm(rank, size);
    ASSERT_OK(mode == Mode::threads ? comm.InitThread() : comm.Init());
    body(rank, comm);
  });
}

void barrier(LcalComm& comm) {
  const OnDevice one(Ints{1});
  EXPECT_OK(Lccl(comm).AllReduce(one, one, 1, kLcalInt));
  EXPECT_EQ(one.read(), Ints{comm.GetRankSize()});
}

size_t committed_pages(GM_ADDR buffer) {
  std::vector<unsigned char> pages(kPeerBytes / getpagesize());
  EXPECT_EQ(mincore(buffer, kPeerBytes, pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

class LcalRanks : public ::testing::TestWithParam<Mode> {};
INSTANTIATE_TEST_SUITE_P(Ranks, LcalRanks, ::testing::Values(Mode::processes, Mode::threads));

TEST_P(LcalRanks, Collectives) {
  on_lcal_ranks(2, GetParam(), [](int rank, LcalComm& comm) {
    const Lccl lccl(&comm);
    const OnDevice in(ramp(rank, 4)), out(blank(4)), half(blank(2));
    EXPECT_OK(lccl.AllReduce(in, out, 4, kLcalInt, HCCL_REDUCE_MAX));
    EXPECT_EQ(out.read(), ramp(1, 4));
    EXPECT_OK(lccl.ReduceScatter(in, half, 2, kLcalInt));
    EXPECT_EQ(half.read(), (Ints{100 + 4 * rank, 102 + 4 * rank}));
    EXPECT_OK(lccl.AllGather(in, out, 2, kLcalInt, nullptr));
    EXPECT_EQ(out.read(), (Ints{0, 1, 100, 101}));
    EXPECT_OK(lccl.All2All(in, out, 4, kLcalInt, nullptr));
    EXPECT_EQ(out.read(), (rank == 0 ? Ints{0, 1, 100, 101} : Ints{2, 3, 102, 103}));

    std::ranges::copy(std::initializer_list<int64_t>{1, 3, 2, 1},
                      comm.GetCommArgs()->sendCountMatrix);
    EXPECT_OK(aclrtMemset(out, 16, 0xff, 16));
    EXPECT_OK(lccl.All2AllVC(in, out, 4, kLcalInt, nullptr));
    EXPECT_EQ(out.read(), (rank == 0 ? Ints{0, 100, 101, -1} : Ints{1, 2, 3, 102}));
    EXPECT_OK(lccl.Broadcast(in, 4, kLcalInt, 1, nullptr));
    EXPECT_EQ(in.read(), ramp(1, 4));
  });
}

TEST_P(LcalRanks, StridedAll2AllSendsEachRankItsRunOfEveryRow) {
  on_lcal_ranks(2, GetParam(), [](int rank, LcalComm& comm) {
    const OnDevice in(ramp(rank, 10)), out(blank(8));
    const Ints expected =
        rank == 0 ? Ints{0, 1, 5, 6, 100, 101, 105, 106} : Ints{2, 3, 7, 8, 102, 103, 107, 108};
    EXPECT_EQ(Lccl(comm).All2All(in, out, 10, 3, 5, kLcalInt, nullptr), kBadArgument);
    EXPECT_EQ(Lccl(comm).All2All(in, out, 9, 2, 5, kLcalInt, nullptr), kBadArgument);
    EXPECT_OK(Lccl(comm).All2All(in, out, 10, 2, 5, kLcalInt, nullptr));
    EXPECT_EQ(out.read(), expected);
    EXPECT_OK(Lccl(comm).All2All(in, in, 10, 2, 5, kLcalInt, nullptr));
    const Ints in_place = in.read();
    EXPECT_EQ(Ints(in_place.begin(), in_place.begin() + 8), expected);
  });
}

TEST_P(LcalRanks, PeerMemoryIsTheCallersAndOutlastsItsOwner) {
  const Latch owner_has_gone(1);
  on_ranks(3, GetParam(), [&](int rank) {
    auto comm = std::make_unique<LcalComm>(rank, 3);
    ASSERT_OK(comm->Init());
    const CommArgs& args = *comm->GetCommArgs();
    EXPECT_EQ((Ints{args.rank, args.localRank, args.rankSize, args.localRankSize}),
              (Ints{rank, rank, 3, 3}));
    EXPECT_EQ(args.peerMems[3], nullptr);
    EXPECT_LT(committed_pages(args.peerMems[rank]), 1024);
    barrier(*comm);

    constexpr int64_t kPlaces[] = {0, IPC_DATA_OFFSET, kPeerBytes - 1};
    for (const int64_t at : kPlaces) {
      EXPECT_EQ(args.peerMems[(rank + 1) % 3][at], 0);
      args.peerMems[(rank + 1) % 3][at] = 1 + rank;
    }
    barrier(*comm);
    for (const int64_t at : kPlaces) EXPECT_EQ(args.peerMems[rank][at], 1 + (rank + 2) % 3);
    if (rank == 0) {
      comm.reset();
      return owner_has_gone.count_down();
    }
    owner_has_gone.wait();
    EXPECT_EQ(args.peerMems[0][IPC_DATA_OFFSET], 3);
  });
}

TEST_P(LcalRanks, EveryCFormOfSetUpGivesAWorkingCommunicator) {
  LcalUniqueId id;
  ASSERT_OK(LcalGetUniqueId(&id, 0));
  on_ranks(2, GetParam(), [&](int rank) {
    std::vector<LcalCommPtr> comms(5);
    ASSERT_OK(LcalCommInitRank(id, 2, rank, &comms[0]));
    ASSERT_OK(LcalCommInitRankLocal(2, rank, &comms[1]));
    ASSERT_OK(LcalCommInitRankWithDomain(7, 2, rank, &comms[2]));
    ASSERT_OK(LcalCommInitRankWithCustDomainSize(8, 1, 2, rank, &comms[3]));
    ASSERT_OK(LcalCommInit(rank, 2, &comms[4]));
    if (GetParam() == Mode::threads)
      ASSERT_OK(LcalCommInitThread(rank, 2, "a", &comms.emplace_back()));
    for (LcalCommPtr comm : comms) {
      CommArgs* host = nullptr;
      GM_ADDR device = nullptr;
      EXPECT_OK(LcalGetCommArgsHost(comm, host));
      EXPECT_OK(LcalGetCommArgsDev(comm, device));
      EXPECT_EQ(static_cast<void*>(host), device);
      const OnDevice data(ramp(rank, 2)), one(blank(1));
      EXPECT_OK(LcclAllReduce(data, data, 2, kLcalInt, HCCL_REDUCE_SUM, comm, nullptr));
      EXPECT_OK(LcclReduceScatter(data, one, 1, kLcalInt, HCCL_REDUCE_SUM, comm, nullptr));
      EXPECT_OK(LcclAllGather(one, data, 1, kLcalInt, comm, nullptr));
      EXPECT_OK(LcclBroadcast(one, 1, kLcalInt, 1, comm, nullptr));
      EXPECT_EQ(data.read(), (Ints{200, 204}));
      EXPECT_EQ(one.read(), Ints{204});
      EXPECT_OK(LcclCommDestroy(comm));
    }
  });
}

TEST(LcalSetUp, OneThreadMakesAllRanks) {
  alone([] {
    int32_t devices[] = {3, 1};
    LcalCommPtr comms[2];
    ASSERT_OK(LcalCommInitAll(2, devices, comms));
    const OnDevice first(Ints{3}), second(Ints{4});
    aclrtStream other = new_stream();
    EXPECT_OK(LcclAllReduce(first, first, 1, kLcalInt, HCCL_REDUCE_PROD, comms[0], nullptr));
    EXPECT_OK(LcclAllReduce(second, second, 1, kLcalInt, HCCL_REDUCE_PROD, comms[1], other));
    EXPECT_EQ(first.read(), Ints{12});
    EXPECT_EQ(second.read(other), Ints{12});
    for (LcalCommPtr comm : comms) EXPECT_OK(LcclCommDestroy(comm));
  });
}

TEST(LcalArgs, CountersAndTheDumpShowTheRanksCalls) {
  on_ranks(2, Mode::processes, [](int rank) {
    if (rank == 0) setenv("TUTTI_TRACE", "1", 1);
    LcalComm comm(rank, 2);
    ASSERT_OK(comm.Init());
    const CommArgs& args = *comm.GetCommArgs();
    EXPECT_EQ(args.dfx[0], 0);
    barrier(comm);
    const OnDevice data(ramp(rank, 3));
    EXPECT_OK(Lccl(comm).Broadcast(data, 3, kLcalInt, 0, nullptr));
    EXPECT_EQ(data.read(), ramp(0, 3));
    EXPECT_THAT(std::vector(args.magics, args.magics + 3), ::testing::ElementsAre(2, 2, 0));
    EXPECT_THAT(std::vector(args.dfx, args.dfx + 4), ::testing::ElementsAre(2, 4, 3, 4));
    EXPECT_THAT(comm.PrintDFX(), ::testing::HasSubstr("#2 Broadcast, count 3"));

    const auto* dump = reinterpret_cast<const LcclDumpUnion*>(args.dumpAddr);
    ASSERT_EQ(dump != nullptr, rank == 0);
    if (dump != nullptr) {
      EXPECT_EQ(dump[0].blockInfo.dumpOffset, 32 * 7);
      EXPECT_EQ(dump[0].blockInfo.len, LCCL_DUMP_UINT_SIZE - 32 * 7);
      EXPECT_EQ(dump[0].blockInfo.dumpAddr, reinterpret_cast<uintptr_t>(dump + 7));
      for (uint32_t i = 0; i < 6; ++i) {
        const LcclDumpLogInfo& record = dump[1 + i].logInfo;
        EXPECT_EQ(record.logId, i % 3);
        EXPECT_EQ(static_cast<LcalType>(record.operationType),
                  i < 3 ? LcalType::ALL_REDUCE : LcalType::BROADCAST);
        if (i != 0) EXPECT_LE(dump[i].logInfo.syscyc, record.syscyc);
      }
      EXPECT_EQ(static_cast<uint64_t>(args.dfx[4]), dump[4].logInfo.syscyc);
      EXPECT_LT(dump[4].logInfo.syscyc, dump[6].logInfo.syscyc);
    }
    for (int call = 0; call < 70; ++call) barrier(comm);
    EXPECT_EQ(args.dfx[0], 72);
    if (dump != nullptr) EXPECT_EQ(dump[0].blockInfo.dumpOffset, 32 * (1 + 3 * 64));
  });
}

TEST(LcalArgs, TheDumpHoldsTheVeryEventsOfTheTraceFile) {
  const TraceFolder folder;
  on_ranks(2, Mode::processes, [&](int rank) {
    setenv("TUTTI_TRACE_DIR", folder.path().c_str(), 1);
    LcalComm comm(rank, 2);
    ASSERT_OK(comm.Init());
    const OnDevice data(ramp(rank, 3));
    EXPECT_OK(Lccl(comm).Broadcast(data, 3, kLcalInt, 0, nullptr));
    EXPECT_EQ(data.read(), ramp(0, 3));

    const CommArgs& args = *comm.GetCommArgs();
    const auto* dump = reinterpret_cast<const LcclDumpUnion*>(args.dumpAddr);
    ASSERT_NE(dump, nullptr);
    const std::string file = folder.bytes_of(rank);
    for (int record = 1; record <= 3; ++record) {
      const uint64_t time = dump[record].logInfo.syscyc;
      EXPECT_NE(time, 0U);
      EXPECT_NE(file.find(std::string_view{reinterpret_cast<const char*>(&time), sizeof time}),
                std::string::npos);
    }
    EXPECT_EQ(args.dfx[5], 12);
  });
}

TEST(LcalArgs, ExtraFlagReflectsTheSettings) {
  alone([] {
    const auto flags = [] {
      LcalComm comm(0, 1);
      EXPECT_OK(comm.Init());
      return comm.GetCommArgs()->extraFlag;
    };
    EXPECT_EQ(flags(), ExtraFlag::DETERMINISTIC);
    setenv("TUTTI_DETERMINISTIC", "0", 1);
    EXPECT_EQ(flags(), 0);
    setenv("LCCL_DETERMINISTIC", "1", 1);
    EXPECT_EQ(flags(), ExtraFlag::DETERMINISTIC);
  });
}

TEST(LcalErrors, BadArgumentsAndGapsAreRefusedWithAReason) {
  alone([] {
    EXPECT_REFUSED(LcalComm(1, 1).Init(), kBadArgument, "rank 1");
    EXPECT_REFUSED(LcalComm(0, 129).Init(), kBadArgument, "129");
    EXPECT_REFUSED(LcalComm(0, 1, 0).Init(), kBadArgument, "bufferSize");
    EXPECT_REFUSED(LcalComm(0, 1, 65536, 200, 0).Init(), kBadArgument, "commDomain");
    EXPECT_EQ(LcclCommDestroy(nullptr), kBadArgument);

    LcalComm comm(0, 1);
    const Lccl lccl(comm);
    const OnDevice data(Ints{1});
    EXPECT_EQ(lccl.AllReduce(data, data, 1, kLcalInt), LCAL_ERROR_NOT_INITIALIZED);
    ASSERT_OK(comm.Init());
    EXPECT_EQ(comm.GetBufferSize(), 200);
    EXPECT_REFUSED(lccl.AllReduce(data, data, -1, kLcalInt), kBadArgument, "-1");
  });
}

TEST(LcalSubgroups, AreNamedByTheirMembers) {
  on_ranks(4, Mode::processes, [](int rank) {
    std::vector<int> members{rank % 2, rank % 2 + 2};
    EXPECT_REFUSED(LcalComm(0, 3, members).Init(), kBadArgument, "globalRanks");
    LcalComm comm(rank / 2, 2, members);
    ASSERT_OK(comm.Init());
    const OnDevice mine(Ints{rank}), all(blank(2));
    EXPECT_OK(Lccl(comm).AllGather(mine, all, 1, kLcalInt, nullptr));
    EXPECT_EQ(all.read(), members);
  });
}

}  // namespace
}  // namespace tutti::test
