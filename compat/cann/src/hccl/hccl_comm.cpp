// The entry points that make, ask and end HCCL communicators, ATB's among them.

#include <atb/comm.h>
#include <hccl/hccl_comm.h>

#include <array>
#include <cstring>

#include "acl/device.hpp"
#include "hccl/communicator.hpp"
#include "hccl/table.hpp"

using namespace tutti::cann;

namespace {

using Comms = Handles<Communicator>;

// What an HcclRootInfo holds.
struct Root {
  tutti_unique_id id;
  char address[64];  // empty unless the user has chosen one
};
static_assert(sizeof(Root) <= sizeof(HcclRootInfo));

HcclResult create(HcclComm* result, auto make) {
  return hccl([&] {
    required(result, "the place for the communicator") = nullptr;
    if (std::shared_ptr<Communicator> made = make()) *result = Comms::add(std::move(made));
  });
}

std::shared_ptr<Communicator> join(uint32_t size, const HcclRootInfo* root_info, uint32_t rank,
                                   const HcclCommConfig* config) {
  Root root{};
  std::memcpy(&root, required(root_info, "rootInfo").internal, sizeof root);
  if (rank >= size || size > TUTTI_MAX_RANKS) {
    fail_argument("there is no rank {} of {}. Ranks count from 0, and there can be {}.", rank, size,
                  TUTTI_MAX_RANKS);
  }
  CommOptions options = CommOptions::from_hccl_environment();
  options.name = name_of(root.id);
  options.rendezvous.assign(root.address, strnlen(root.address, sizeof root.address));
  return std::make_shared<Communicator>(root.id, rank, size, options.overridden_by(config));
}

std::shared_ptr<Communicator> join(const Table& table, uint32_t rank,
                                   const HcclCommConfig* config) {
  CommOptions options = CommOptions::from_hccl_environment();
  options.name = table.name();
  return table.join({}, rank, "", options.overridden_by(config));
}

// ATB's way to return a communicator.
HcclComm create_named(char* name, auto make) {
  HcclComm comm = nullptr;
  create(&comm, [&] {
    required(name, "commName");
    return make();
  });
  if (comm != nullptr) HcclGetCommName(comm, name);
  return comm;
}

}  // namespace

uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_RESERVED; }

HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo) {
  return hccl([&] {
    Root root{fresh_id()};
    // Loopback leads to no other host, and naming it would open a port for nothing.
    const std::string address = chosen_address();
    if (!address.starts_with("127.") && address != "::1")
      address.copy(root.address, sizeof root.address - 1);
    required(rootInfo, "rootInfo") = {};
    std::memcpy(rootInfo->internal, &root, sizeof root);
  });
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                HcclComm* comm) {
  return create(comm, [&] { return join(nRanks, rootInfo, rank, nullptr); });
}

HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* comm) {
  return create(comm, [&] { return join(nRanks, rootInfo, rank, &required(config, "config")); });
}

HcclResult HcclCommInitClusterInfo(const char* rankTablePath, uint32_t rank, HcclComm* comm) {
  return HcclCommInitClusterInfoConfig(rankTablePath, rank, nullptr, comm);
}

HcclResult HcclCommInitClusterInfoConfig(const char* rankTablePath, uint32_t rank,
                                         HcclCommConfig* config, HcclComm* comm) {
  return create(comm, [&] { return join(Table(rankTablePath), rank, config); });
}

HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms) {
  return hccl([&] {
    required(comms, "the place for the communicators");
    Device::check_distinct(devices, ndev);
    const tutti_unique_id id = fresh_id();
    CommOptions options = CommOptions::from_hccl_environment();
    options.name = name_of(id);
    options.local_size = static_cast<int>(ndev);
    std::vector<std::shared_ptr<Communicator>> made(ndev);
    join_all(static_cast<int>(ndev), [&](int rank) {
      made[rank] = std::make_shared<Communicator>(id, rank, ndev, options);
    });
    for (uint32_t rank = 0; rank < ndev; ++rank) comms[rank] = Comms::add(made[rank]);
  });
}

HcclResult HcclCreateSubCommConfig(HcclComm* parent, uint32_t rankNum, uint32_t* rankIds,
                                   uint64_t subCommId, uint32_t subCommRankId,
                                   HcclCommConfig* config, HcclComm* subComm) {
  HcclComm parent_handle = parent != nullptr ? *parent : nullptr;  // subComm may be the same place
  return create(subComm, [&]() -> std::shared_ptr<Communicator> {
    const std::shared_ptr<Communicator> whole = Communicator::of(parent_handle);
    if (rankIds == nullptr && subCommId == 0xFFFFFFFF) return nullptr;
    const std::span<const uint32_t> members(&required(rankIds, "rankIds"), rankNum);
    if (rankNum > static_cast<uint32_t>(whole->size())) {
      fail_argument("rankNum is {}, but the parent has {} ranks.", rankNum, whole->size());
    }
    if (subCommRankId >= rankNum ||
        members[subCommRankId] != static_cast<uint32_t>(whole->rank())) {
      fail_argument("rankIds[{}] is not the caller, which is rank {}.", subCommRankId,
                    whole->rank());
    }
    return whole->subgroup(members, subCommId, config);
  });
}

HcclResult HcclCommDestroy(HcclComm comm) {
  return hccl([&] { Comms::remove(comm); });
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize) {
  return hccl([&] { required(rankSize, "rankSize") = Communicator::of(comm)->size(); });
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank) {
  return hccl([&] { required(rank, "rank") = Communicator::of(comm)->rank(); });
}

HcclResult HcclGetCommName(HcclComm comm, char* commName) {
  return hccl([&] {
    const std::string name = Communicator::of(comm)->name();
    std::memcpy(&required(commName, "commName"), name.c_str(), name.size() + 1);
  });
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError) {
  return hccl([&] {
    const tutti_status status = tutti_comm_status(Communicator::of(comm)->native());
    required(asyncError, "asyncError") = hccl_code({status, ""});
  });
}

HcclResult HcclCommResume(HcclComm /*comm*/) {
  return hccl(
      [] { fail_unsupported("HcclCommResume", "Destroy the communicator, and make another."); });
}

HcclResult HcclCommWorkingDevNicSet(HcclComm /*comm*/, uint32_t* /*ranks*/, bool* /*useBackup*/,
                                    uint32_t /*nRanks*/) {
  return hccl([] {
    fail_unsupported("HcclCommWorkingDevNicSet",
                     "Choose the network with HCCL_IF_IP before the job starts.");
  });
}

const char* HcclGetErrorString(HcclResult code) {
  constexpr std::array kTexts = {"success",
                                 "invalid argument, or ranks made different calls",
                                 "null pointer",
                                 "out of memory, descriptors or threads",
                                 "internal error",
                                 "not supported",
                                 "not found",
                                 "unavailable",
                                 "a system call failed",
                                 "timeout",
                                 "cannot open a file",
                                 "cannot connect by TCP",
                                 "cannot connect by RoCE",
                                 "a TCP transfer failed",
                                 "a RoCE transfer failed",
                                 "runtime error",
                                 "driver error",
                                 "profiling error",
                                 "CCE error",
                                 "network error",
                                 "try again",
                                 "another rank failed or left",
                                 "the communicator is suspended",
                                 "a retry failed",
                                 "out of device memory"};
  static_assert(kTexts.size() == HCCL_E_OOM + 1);
  if (code == HCCL_E_IN_STATUS) return "the communicator is in an error state";
  return static_cast<size_t>(code) < kTexts.size() ? kTexts[code] : "unknown error";
}

namespace atb::Comm {

HcclComm CreateHcclComm(int32_t rank, int32_t rankRoot, int32_t rankSize, char* commName) {
  return create_named(commName, [&] {
    if (rankRoot < 0 || rankRoot >= rankSize) {
      fail_argument("rankRoot is {}, but there are {} ranks.", rankRoot, rankSize);
    }
    CommOptions options = CommOptions::from_hccl_environment();
    options.local_size = rankSize;
    auto made =
        std::make_shared<Communicator>(id_in_job("CreateHcclComm"), rank, rankSize, options);
    // Each communicator of a job meets under the same id, so the root draws a name for this one.
    made->rename(name_of(made->agree_on_id(rankRoot)));
    return made;
  });
}

HcclComm CreateHcclCommByRankTableFile(int32_t rank, int32_t rankSize, const char* rankTableFile,
                                       char* commName) {
  return create_named(commName, [&] {
    const Table table(rankTableFile);
    table.check_size(rankSize);
    if (rank < 0) fail_argument("rank is {}, but ranks count from 0.", rank);
    return join(table, rank, nullptr);
  });
}

HcclComm CreateHcclCrossMulitComm(const char* rankTableFile, uint32_t subCommRankId,
                                  std::vector<uint32_t>& rankIds, uint64_t subCommId,
                                  uint32_t hcclBufferSize, char* commName) {
  return create_named(commName, [&] {
    const Table table(rankTableFile);
    if (subCommRankId >= rankIds.size()) {
      fail_argument("subCommRankId is {}, but rankIds has {} ranks.", subCommRankId,
                    rankIds.size());
    }
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    config.hcclBufferSize = hcclBufferSize;
    CommOptions options = CommOptions::from_hccl_environment().overridden_by(&config);
    options.name = fmt::format("{}_sub_{}", table.name(), subCommId);
    std::shared_ptr<Communicator> made = table.join(rankIds, subCommRankId, options.name, options);
    made->mark_as_subgroup();
    return made;
  });
}

Status DestoryHcclComm(HcclComm comm) {
  if (HcclCommDestroy(comm) == HCCL_SUCCESS) return NO_ERROR;
  return comm == nullptr ? ERROR_INVALID_PARAM : ERROR_HCCL_FAIL;
}

Status DestroyHcclComm(HcclComm comm) { return DestoryHcclComm(comm); }

}  // namespace atb::Comm
