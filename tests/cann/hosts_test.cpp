// Rank tables, and ranks on several hosts. The hosts are played over loopback.

#include <atb/atb_infer.h>
#include <atb/comm.h>
#include <lccl.h>

#include <filesystem>
#include <fstream>

#include "fixtures.hpp"

namespace tutti::test {
namespace {

using Ranks = std::vector<uint32_t>;

class TableFile {
 public:
  /// Each host is a server_id and a number of ranks.
  TableFile(std::initializer_list<std::pair<const char*, int>> hosts) {
    std::ofstream file(path_);
    file << R"({"version": "1.2", "status": "completed", "server_list": [)";
    // Below the kernel's own range of ports, and apart from other runs of this program.
    const int first_port = 10'000 + getpid() % 2'500 * 8;
    int rank = 0;
    for (const auto& [name, count] : hosts) {
      file << (rank > 0 ? "," : "") << R"({"server_id": ")" << name << R"(", "device": [)";
      for (int device = 0; device < count; ++device, ++rank) {
        file << (device > 0 ? "," : "") << R"({"rank_id": )" << rank << R"(, "device_id": )"
             << device << R"(, "host_port": )" << first_port + rank << "}";
      }
      file << "]}";
    }
    file << "]}";
  }
  TableFile(const TableFile&) = delete;
  TableFile& operator=(const TableFile&) = delete;
  ~TableFile() { unlink(path_.c_str()); }

  operator const char*() const { return path_.c_str(); }

 private:
  std::string path_ =
      std::filesystem::temp_directory_path() / ("tutti-table-" + std::to_string(getpid()));
};

Ints gathered(HcclComm comm, int value) {
  uint32_t size = 0;
  EXPECT_OK(HcclGetRankSize(comm, &size));
  const OnDevice in(Ints{value}), out(blank(size));
  EXPECT_OK(HcclAllGather(in, out, 1, HCCL_DATA_TYPE_INT32, comm, nullptr));
  return out.read();
}

TEST(CannTables, OneHostNeedsNoAddress) {
  const TableFile table{{"10.*.*.*", 2}};
  on_ranks(2, Mode::threads, [&](int rank) {
    char name[COMM_NAME_MAX_LENGTH];
    HcclComm comm = atb::Comm::CreateHcclCommByRankTableFile(rank, 2, table, name);
    EXPECT_EQ(gathered(comm, rank), (Ints{0, 1}));
    EXPECT_OK(atb::Comm::DestroyHcclComm(comm));
  });
}

TEST(CannTables, TwoHostsFormACommunicatorAndSubgroups) {
  const TableFile table{{"127.0.0.1", 2}, {"127.0.0.2", 2}};
  on_ranks(4, Mode::processes, [&](int rank) {
    HcclComm whole = nullptr;
    ASSERT_OK(HcclCommInitClusterInfo(table, rank, &whole));
    EXPECT_EQ(gathered(whole, rank), (Ints{0, 1, 2, 3}));

    Ranks members = rank % 2 == 0 ? Ranks{2, 0} : Ranks{3, 1};
    const Ints expected(members.begin(), members.end());
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    if (rank % 2 == 1) config.hcclBufferSize = 2;
    HcclComm part = nullptr;
    ASSERT_OK(HcclCreateSubCommConfig(&whole, 2, members.data(), 5, 1 - rank / 2, &config, &part));
    EXPECT_EQ(gathered(part, rank), expected);

    char name[COMM_NAME_MAX_LENGTH], parent[COMM_NAME_MAX_LENGTH];
    HcclComm cross =
        atb::Comm::CreateHcclCrossMulitComm(table, 1 - rank / 2, members, 6, 200, name);
    EXPECT_EQ(gathered(cross, rank), expected);
    EXPECT_OK(HcclGetCommName(whole, parent));
    EXPECT_EQ(name, parent + std::string("_sub_6"));
    for (HcclComm comm : {cross, part, whole}) EXPECT_OK(HcclCommDestroy(comm));
  });
}

TEST(CannTables, ASubgroupWaitsForNoOtherRank) {
  const TableFile table{{"127.0.0.1", 2}, {"127.0.0.2", 2}};
  on_ranks(2, Mode::processes, [&](int rank) {
    for (Ranks members : {Ranks{1, 2}, Ranks{1, 3}, Ranks{3, 2}}) {
      char name[COMM_NAME_MAX_LENGTH];
      HcclComm comm =
          atb::Comm::CreateHcclCrossMulitComm(table, rank, members, 1, UINT32_MAX, name);
      EXPECT_EQ(gathered(comm, rank), (Ints{0, 1}));
      EXPECT_OK(HcclCommDestroy(comm));
    }
  });
}

TEST(CannTables, AnOperationMeetsItsPeersByTable) {
  const TableFile table{{"127.0.0.1", 1}, {"127.0.0.2", 2}};
  on_ranks(3, Mode::processes, [&](int rank) {
    atb::infer::AllReduceParam param{.rank = rank, .rankSize = 2};
    param.rankTableFile = table;
    atb::Operation* operation = nullptr;
    EXPECT_REFUSED(CreateOperation(param, &operation), atb::ERROR_INVALID_PARAM, "has 3 ranks");
    param.rankSize = 3;
    ASSERT_OK(CreateOperation(param, &operation));
    atb::Context* context = nullptr;
    ASSERT_OK(atb::CreateContext(&context));
    const OnDevice data(ramp(rank, 2));
    const atb::Tensor tensor{{ACL_INT32, ACL_FORMAT_ND, {{2}, 1}}, data, nullptr, data.bytes()};
    uint64_t workspace = 0;
    ASSERT_OK(operation->Setup({{tensor}, {tensor}}, workspace, context));
    ASSERT_OK(operation->Execute({{tensor}, {tensor}}, nullptr, 0, context));
    EXPECT_EQ(data.read(), (Ints{300, 303}));
    EXPECT_OK(atb::DestroyOperation(operation));
    EXPECT_OK(atb::DestroyContext(context));
  });
}

TEST(CannTables, MistakesAreRefusedBeforeAnyConnection) {
  const TableFile table{{"east", 1}, {"west", 1}};
  alone([&] {
    HcclComm comm = nullptr;
    EXPECT_REFUSED(HcclCommInitClusterInfo("absent.json", 0, &comm), HCCL_E_OPEN_FILE_FAILURE,
                   "absent.json");
    EXPECT_REFUSED(HcclCommInitClusterInfo("/dev/null", 0, &comm), HCCL_E_PARA, "empty");
    EXPECT_REFUSED(HcclCommInitClusterInfo(nullptr, 0, &comm), HCCL_E_PTR, "path");
    EXPECT_REFUSED(HcclCommInitClusterInfo(table, 2, &comm), HCCL_E_PARA, "no rank 2");
    EXPECT_REFUSED(HcclCommInitClusterInfo(table, 1, &comm), HCCL_E_PARA, "no IP address");

    char name[COMM_NAME_MAX_LENGTH];
    EXPECT_REFUSED(atb::Comm::CreateHcclCommByRankTableFile(0, 16, table, name), nullptr,
                   "has 2 ranks");
    const auto subgroup = [&](Ranks members, uint32_t megabytes = 200) {
      return atb::Comm::CreateHcclCrossMulitComm(table, 0, members, 1, megabytes, name);
    };
    EXPECT_REFUSED(subgroup({}), nullptr, "has 0 ranks");
    EXPECT_REFUSED(subgroup({0, 0}), nullptr, "twice");
    EXPECT_REFUSED(subgroup({0, 2}), nullptr, "ranks 0 to 1");
    EXPECT_REFUSED(subgroup({0}, 0), nullptr, "hcclBufferSize");
  });
}

TEST(CannHosts, RootInfoCarriesTheChosenAddressUnlessThatIsLoopback) {
  expect_all_passed(run_forked(1, [](int) {
    HcclRootInfo root;
    const auto carries = [&](const char* address) {
      setenv("HCCL_IF_IP", address, 1);
      EXPECT_OK(HcclGetRootInfo(&root));
      return std::string(root.internal, sizeof root).find(address) != std::string::npos;
    };
    EXPECT_TRUE(carries("192.0.2.1"));
    ASSERT_FALSE(carries("127.0.0.1"));
    on_ranks(3, Mode::processes, [&](int rank) {
      setenv("TUTTI_HOST", rank == 1 ? "west" : "east", 1);
      HcclComm comm = nullptr;
      ASSERT_OK(HcclCommInitRootInfo(3, &root, rank, &comm));
      EXPECT_EQ(gathered(comm, rank), (Ints{0, 1, 2}));
      EXPECT_OK(HcclCommDestroy(comm));
    });
  }));
}

TEST(CannHosts, CommArgsShowsOnlyTheBuffersOfItsOwnHost) {
  on_ranks(3, Mode::processes, [](int rank) {
    setenv("TUTTI_HOST", rank == 1 ? "west" : "east", 1);
    Lcal::LcalComm comm(rank, 3);
    ASSERT_OK(comm.Init());
    const Lcal::CommArgs& args = *comm.GetCommArgs();
    EXPECT_EQ(args.localRank, rank / 2);
    EXPECT_EQ(args.localRankSize, rank == 1 ? 1 : 2);
    for (int peer = 0; peer < 3; ++peer)
      EXPECT_EQ(args.peerMems[peer] != nullptr, peer % 2 == rank % 2);
    const OnDevice data(ramp(rank, 2));
    EXPECT_OK(Lcal::Lccl(comm).AllReduce(data, data, 2, HCCL_DATA_TYPE_INT32));
    EXPECT_EQ(data.read(), (Ints{300, 303}));
    EXPECT_REFUSED(Lcal::LcalComm(0, 129).Init(), Lcal::LCAL_ERROR_PARA_CHECK_FAIL, "128 ranks");
  });
}

}  // namespace
}  // namespace tutti::test
