// The entry points of LcalComm, Lccl and the C calls.

#include <lccl.h>

#include <cstdio>
#include <cstring>

#include "hccl/call.hpp"
#include "hccl/quantisation.hpp"
#include "lcal/lcal_rank.hpp"

using namespace tutti::cann;

namespace Lcal {
namespace {

std::shared_ptr<LcalRank> rank_for(const LcalRank::Request& request) {
  return std::make_shared<LcalRank>(request);
}

/// Queues the Call that `describe` makes of the communicator and the stream.
int issue(LcalComm* owner, tutti_call_kind kind, aclrtStream handle, auto describe) {
  return lcal([&] {
    if (owner == nullptr) fail_with(LCAL_ERROR_NOT_INITIALIZED, "the LcalComm is null.");
    LcalRank& rank = LcalRank::of(*owner);
    const Communicator& comm = rank.communicator();
    const std::shared_ptr<Stream> stream = Stream::of(handle);
    queue(comm, *stream, kind, [&] { return describe(comm, *stream); });
    run_on(stream->for_declared(), [kept = rank.shared_from_this()] { kept->refresh(); });
  });
}

int issue(LcalComm* owner, const Call& call, aclrtStream stream) {
  return issue(owner, call.kind, stream, [&](const auto&...) { return call; });
}

int quantisable(LcalComm* owner, const Call& call, aclrtStream stream,
                const LcclScales& scales = {}) {
  return issue(owner, call.kind, stream, [&](const auto&...) {
    LcalRank& rank = LcalRank::of(*owner);
    return quantised_for_lccl(call, rank.args().extraFlag, scales, rank.delayed_scales());
  });
}

/// How many whole parts of `length` elements make up `count`.
uint64_t parts_of(int64_t count, int64_t length, const char* what) {
  if (count < 0 || count % length != 0) {
    fail_argument("the count is {}, but must be a multiple of {}, which is {}.", count, what,
                  length);
  }
  return count / length;
}

}  // namespace

LcalComm::LcalComm(int rank, int rankSize) : state_(rank_for({rank, rankSize})) {}

LcalComm::LcalComm(int rank, int rankSize, int bufferSize)
    : state_(rank_for({.rank = rank, .size = rankSize, .megabytes = bufferSize})) {}

LcalComm::LcalComm(int rank, int rankSize, LcalUniqueId commId)
    : state_(rank_for({.rank = rank, .size = rankSize, .id = commId})) {}

LcalComm::LcalComm(int rank, int rankSize, std::vector<int>& globalRanks)
    : state_(rank_for({.rank = rank, .size = rankSize, .members = globalRanks})) {}

// The magics cost nothing more to keep than dfx does, so they always advance.
LcalComm::LcalComm(int rank, int rankSize, int commDomain, int bufferSize, int /*isEnableMagic*/)
    : state_(rank_for({rank, rankSize, commDomain, bufferSize})) {}

LcalComm::~LcalComm() = default;

int LcalComm::Init() {
  return lcal([&] { state_->join(nullptr); });
}

int LcalComm::InitThread(const std::string& uid) {
  return lcal([&] { state_->join(&uid); });
}

int LcalComm::GetRank() const { return state_->request().rank; }
int LcalComm::GetRankSize() const { return state_->request().size; }
int LcalComm::GetCommSize() const { return state_->request().size; }
int LcalComm::GetBufferSize() const { return state_->request().megabytes; }
CommArgs* LcalComm::GetCommArgs() const { return &state_->args(); }
GM_ADDR LcalComm::GetCommArgsPtr() const { return reinterpret_cast<GM_ADDR>(GetCommArgs()); }

std::string LcalComm::PrintDFX() const {
  std::string text;
  return lcal([&] { text = state_->describe(); }) == LCAL_SUCCESS ? text : tutti_last_error();
}

int Lccl::AllReduce(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                    HcclReduceOp op, aclrtStream stream, HcclDataType outputDataType,
                    const void* scale, int64_t scaleCount, const void* offset) const {
  const Call call{TUTTI_ALL_REDUCE, sendBuff, recvBuff, static_cast<uint64_t>(count), dataType, op};
  return quantisable(comm_, call, stream, {outputDataType, scale, scaleCount, offset});
}

int Lccl::ReduceScatter(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                        HcclReduceOp op, aclrtStream stream) const {
  const Call call{TUTTI_REDUCE_SCATTER,         sendBuff, recvBuff,
                  static_cast<uint64_t>(count), dataType, op};
  return quantisable(comm_, call, stream);
}

int Lccl::AllGather(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                    aclrtStream stream) const {
  const Call call{TUTTI_ALL_GATHER, sendBuff, recvBuff, static_cast<uint64_t>(count), dataType};
  return quantisable(comm_, call, stream);
}

int Lccl::All2All(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                  aclrtStream stream) const {
  return issue(comm_, TUTTI_ALL_TO_ALL, stream, [&](const Communicator& comm, const Stream&) {
    return Call{TUTTI_ALL_TO_ALL, sendBuff, recvBuff, parts_of(count, comm.size(), "rankSize"),
                dataType};
  });
}

int Lccl::All2All(void* sendBuff, void* recvBuff, int64_t count, int burstLen, int stride,
                  HcclDataType dataType, aclrtStream stream) const {
  return issue(comm_, TUTTI_ALL_TO_ALL, stream, [&](const Communicator& comm, const Stream& on) {
    if (burstLen < 1 || stride < 1) {
      fail_argument("burstLen is {} and stride is {}, but both must be positive.", burstLen,
                    stride);
    }
    const Rows rows{parts_of(count, stride, "stride"), static_cast<uint64_t>(stride),
                    static_cast<uint64_t>(burstLen)};
    return pack_rows(comm, on, sendBuff, recvBuff, dataType, rows);
  });
}

int Lccl::All2AllVC(void* sendBuff, void* recvBuff, int64_t count, HcclDataType dataType,
                    aclrtStream stream) const {
  return issue(comm_, TUTTI_ALL_TO_ALL_MATRIX, stream, [&](const auto&...) {
    if (count < 0) fail_argument("the count is {}, but must not be negative.", count);
    return Call{.kind = TUTTI_ALL_TO_ALL_MATRIX,
                .in = sendBuff,
                .out = recvBuff,
                .type = dataType,
                .send_counts = comm_->GetCommArgs()->sendCountMatrix};
  });
}

int Lccl::Broadcast(void* buff, int64_t count, HcclDataType dataType, int32_t root,
                    aclrtStream stream) const {
  Call call{TUTTI_BROADCAST, buff, buff, static_cast<uint64_t>(count), dataType};
  call.peer = root;
  return issue(comm_, call, stream);
}

}  // namespace Lcal

namespace {

using Lcal::LcalComm;

LcalComm& comm_of(LcalCommPtr comm) {
  return required(static_cast<LcalComm*>(comm), "the communicator");
}

/// `uid` is null unless the ranks are threads. The other arguments are the constructor's.
int create(LcalCommPtr* result, const char* uid, auto... arguments) {
  std::unique_ptr<LcalComm> comm;
  int code = lcal([&] {
    required(result, "the place for the communicator") = nullptr;
    comm = std::make_unique<LcalComm>(arguments...);
  });
  if (code == Lcal::LCAL_SUCCESS) code = uid != nullptr ? comm->InitThread(uid) : comm->Init();
  if (code == Lcal::LCAL_SUCCESS) *result = comm.release();
  return code;
}

int with_lccl(LcalCommPtr comm, auto call) {
  if (comm == nullptr) return lcal([] { fail_null("the communicator"); });
  return call(Lcal::Lccl(static_cast<LcalComm*>(comm)));
}

}  // namespace

// Every id is new, so the domain has nothing more to keep apart.
int LcalGetUniqueId(LcalUniqueId* uniqueId, int commDomain) {
  return lcal([&] {
    check_lcal_domain(commDomain);
    const tutti_unique_id id = fresh_id();
    std::memcpy(required(uniqueId, "uniqueId").internal, &id, sizeof id);
  });
}

int LcalCommInitRank(LcalUniqueId commId, int rankSize, int rank, LcalCommPtr* comm) {
  return create(comm, nullptr, rank, rankSize, commId);
}

int LcalCommInitRankLocal(int rankSize, int rank, LcalCommPtr* comm) {
  return create(comm, nullptr, rank, rankSize);
}

int LcalCommInitRankWithDomain(int commDomain, int rankSize, int rank, LcalCommPtr* comm) {
  return LcalCommInitRankWithCustDomainSize(commDomain, Lcal::LCAL_COMM_BUFFER_SIZE, rankSize, rank,
                                            comm);
}

int LcalCommInitRankWithCustDomainSize(int commDomain, int bufferSize, int rankSize, int rank,
                                       LcalCommPtr* comm, bool isEnableAutoMagicNum) {
  return create(comm, nullptr, rank, rankSize, commDomain, bufferSize, isEnableAutoMagicNum);
}

int LcalCommInit(int rank, int rankSize, LcalCommPtr* comm) {
  return LcalCommInitRankLocal(rankSize, rank, comm);
}

int LcalCommInitThread(int rank, int rankSize, const char* uid, LcalCommPtr* comm) {
  if (uid == nullptr) return lcal([] { fail_null("uid"); });
  return create(comm, uid, rank, rankSize);
}

int LcalCommInitAll(uint32_t ndev, int32_t* devices, LcalCommPtr* comms) {
  return lcal([&] {
    required(comms, "the place for the communicators");
    Device::check_distinct(devices, ndev);
    const std::string uid = name_of(fresh_id());
    std::vector<std::unique_ptr<LcalComm>> made(ndev);
    join_all(static_cast<int>(ndev), [&](int rank) {
      made[rank] = std::make_unique<LcalComm>(rank, ndev);
      LcalRank::of(*made[rank]).join(&uid);
    });
    for (uint32_t rank = 0; rank < ndev; ++rank) comms[rank] = made[rank].release();
  });
}

int LcclCommDestroy(LcalCommPtr comm) {
  return lcal([&] { delete &comm_of(comm); });
}

int LcalGetCommArgsHost(LcalCommPtr comm, Lcal::CommArgs*& commArgsPtr) {
  return lcal([&] { commArgsPtr = comm_of(comm).GetCommArgs(); });
}

int LcalGetCommArgsDev(LcalCommPtr comm, GM_ADDR& commArgsPtr) {
  return lcal([&] { commArgsPtr = comm_of(comm).GetCommArgsPtr(); });
}

void LcalPrintDFX2Log(LcalCommPtr comm) {
  lcal([&] { std::fputs(comm_of(comm).PrintDFX().c_str(), stderr); });
}

int LcclAllReduce(void* sendBuf, void* recvBuf, int64_t count, HcclDataType dataType,
                  HcclReduceOp op, LcalCommPtr comm, aclrtStream stream) {
  return with_lccl(comm, [&](Lcal::Lccl lccl) {
    return lccl.AllReduce(sendBuf, recvBuf, count, dataType, op, stream);
  });
}

int LcclReduceScatter(void* sendBuf, void* recvBuf, int64_t recvCount, HcclDataType dataType,
                      HcclReduceOp op, LcalCommPtr comm, aclrtStream stream) {
  return with_lccl(comm, [&](Lcal::Lccl lccl) {
    return lccl.ReduceScatter(sendBuf, recvBuf, recvCount, dataType, op, stream);
  });
}

int LcclAllGather(void* sendBuf, void* recvBuf, int64_t sendCount, HcclDataType dataType,
                  LcalCommPtr comm, aclrtStream stream) {
  return with_lccl(comm, [&](Lcal::Lccl lccl) {
    return lccl.AllGather(sendBuf, recvBuf, sendCount, dataType, stream);
  });
}

int LcclBroadcast(void* buf, int64_t count, HcclDataType dataType, int root, LcalCommPtr comm,
                  aclrtStream stream) {
  return with_lccl(
      comm, [&](Lcal::Lccl lccl) { return lccl.Broadcast(buf, count, dataType, root, stream); });
}
