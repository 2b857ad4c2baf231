// The entry points of HCCL's collectives, messages and groups.

#include <hccl/hccl.h>

#include <algorithm>
#include <utility>

#include "hccl/call.hpp"

using namespace tutti::cann;

namespace {

/// What this thread's HCCL group adds to Tutti's. That refuses a batch only at the end, and would
/// not give HCCL's code for the cause.
struct Group {
  int depth = 0;
  std::optional<Failure> first_refusal;
  std::unique_ptr<Launches> launches;
};
thread_local Group group;

void tell_of_refusal(const Communicator& comm, const Stream& stream, const NativeCall& refused) {
  if (group.depth != 0 && !group.first_refusal) group.first_refusal = current_failure();
  submit(comm, refused, stream);
}

/// `check_more` may throw to refuse arguments that `call` does not hold.
HcclResult issue(const Call& call, HcclComm comm, aclrtStream stream, auto check_more) {
  return hccl([&] {
    const std::shared_ptr<Communicator> communicator = Communicator::of(comm);
    const std::shared_ptr<Stream> queue = Stream::of(stream);
    const auto prepare = [&] {
      check_more();
      return NativeCall(*communicator, *queue, call);
    };
    const auto on_refusal =
        std::bind_front(tell_of_refusal, std::cref(*communicator), std::cref(*queue));
    check(submit(*communicator, or_refuse(call.kind, prepare, on_refusal), *queue));
  });
}

HcclResult issue(const Call& call, HcclComm comm, aclrtStream stream) {
  return issue(call, comm, stream, [] {});
}

void check_equal(int64_t sent, int64_t received, const char* what) {
  if (sent == received) return;
  fail_argument("the send {0} is {1}, but the receive {0} is {2}. Pass the same.", what, sent,
                received);
}

Call message_of(const HcclSendRecvItem& item) {
  if (item.sendRecvType != HCCL_SEND && item.sendRecvType != HCCL_RECV) {
    fail_argument("{} is not an HcclSendRecvType.", static_cast<int>(item.sendRecvType));
  }
  return {.kind = item.sendRecvType == HCCL_SEND ? TUTTI_SEND : TUTTI_RECV,
          .in = item.buf,
          .out = item.buf,
          .count = item.count,
          .type = item.dataType,
          .peer = item.remoteRank};
}

}  // namespace

HcclResult HcclGroupStart() {
  return hccl([] {
    if (group.depth == 0) group.launches = std::make_unique<Launches>();
    check(tutti_group_start());
    ++group.depth;
    Launches::gather_in(group.launches.get());
  });
}

HcclResult HcclGroupEnd() {
  return hccl([] {
    if (group.depth == 0) fail_argument("this thread has no group to end. Call HcclGroupStart.");
    const tutti_status status = tutti_group_end();
    if (--group.depth > 0) return;
    Launches::gather_in(nullptr);
    const std::unique_ptr<Launches> launches = std::move(group.launches);
    if (const auto refusal = std::exchange(group.first_refusal, std::nullopt)) fail_again(*refusal);
    check(status);
    launches->finish();
  });
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) {
  return issue({TUTTI_BARRIER}, comm, stream);
}

HcclResult HcclAllReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return issue({TUTTI_ALL_REDUCE, sendBuf, recvBuf, count, dataType, op}, comm, stream);
}

HcclResult HcclReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType,
                      HcclReduceOp op, uint32_t root, HcclComm comm, aclrtStream stream) {
  return issue({TUTTI_REDUCE, sendBuf, recvBuf, count, dataType, op, root}, comm, stream);
}

HcclResult HcclBroadcast(void* buf, uint64_t count, HcclDataType dataType, uint32_t root,
                         HcclComm comm, aclrtStream stream) {
  return issue({.kind = TUTTI_BROADCAST,
                .in = buf,
                .out = buf,
                .count = count,
                .type = dataType,
                .peer = root},
               comm, stream);
}

HcclResult HcclScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType dataType,
                       uint32_t root, HcclComm comm, aclrtStream stream) {
  return issue({.kind = TUTTI_SCATTER,
                .in = sendBuf,
                .out = recvBuf,
                .count = recvCount,
                .type = dataType,
                .peer = root},
               comm, stream);
}

HcclResult HcclAllGather(void* sendBuf, void* recvBuf, uint64_t sendCount, HcclDataType dataType,
                         HcclComm comm, aclrtStream stream) {
  return issue({TUTTI_ALL_GATHER, sendBuf, recvBuf, sendCount, dataType}, comm, stream);
}

HcclResult HcclAllGatherV(void* sendBuf, uint64_t sendCount, void* recvBuf, const void* recvCounts,
                          const void* recvDispls, HcclDataType dataType, HcclComm comm,
                          aclrtStream stream) {
  Call call{TUTTI_ALL_GATHER_V, sendBuf, recvBuf, sendCount, dataType};
  call.recv_counts = recvCounts;
  call.recv_offsets = recvDispls;
  return issue(call, comm, stream);
}

HcclResult HcclReduceScatter(void* sendBuf, void* recvBuf, uint64_t recvCount,
                             HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream) {
  return issue({TUTTI_REDUCE_SCATTER, sendBuf, recvBuf, recvCount, dataType, op}, comm, stream);
}

HcclResult HcclReduceScatterV(void* sendBuf, const void* sendCounts, const void* sendDispls,
                              void* recvBuf, uint64_t recvCount, HcclDataType dataType,
                              HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  Call call{TUTTI_REDUCE_SCATTER_V, sendBuf, recvBuf, recvCount, dataType, op};
  call.send_counts = sendCounts;
  call.send_offsets = sendDispls;
  return issue(call, comm, stream);
}

HcclResult HcclAlltoAll(const void* sendBuf, uint64_t sendCount, HcclDataType sendType,
                        const void* recvBuf, uint64_t recvCount, HcclDataType recvType,
                        HcclComm comm, aclrtStream stream) {
  const Call call{TUTTI_ALL_TO_ALL, sendBuf, const_cast<void*>(recvBuf), sendCount, sendType};
  return issue(call, comm, stream, [&] {
    check_equal(sendType, recvType, "type");
    check_equal(sendCount, recvCount, "count");
  });
}

HcclResult HcclAlltoAllV(const void* sendBuf, const void* sendCounts, const void* sdispls,
                         HcclDataType sendType, const void* recvBuf, const void* recvCounts,
                         const void* rdispls, HcclDataType recvType, HcclComm comm,
                         aclrtStream stream) {
  const Call call{.kind = TUTTI_ALL_TO_ALL_V,
                  .in = sendBuf,
                  .out = const_cast<void*>(recvBuf),
                  .type = sendType,
                  .send_counts = sendCounts,
                  .send_offsets = sdispls,
                  .recv_counts = recvCounts,
                  .recv_offsets = rdispls};
  return issue(call, comm, stream, [&] { check_equal(sendType, recvType, "type"); });
}

HcclResult HcclAlltoAllVC(const void* sendBuf, const void* sendCountMatrix, HcclDataType sendType,
                          const void* recvBuf, HcclDataType recvType, HcclComm comm,
                          aclrtStream stream) {
  const Call call{.kind = TUTTI_ALL_TO_ALL_MATRIX,
                  .in = sendBuf,
                  .out = const_cast<void*>(recvBuf),
                  .type = sendType,
                  .send_counts = sendCountMatrix};
  return issue(call, comm, stream, [&] { check_equal(sendType, recvType, "type"); });
}

HcclResult HcclSend(void* sendBuf, uint64_t count, HcclDataType dataType, uint32_t destRank,
                    HcclComm comm, aclrtStream stream) {
  return issue(message_of({HCCL_SEND, sendBuf, count, dataType, destRank}), comm, stream);
}

HcclResult HcclRecv(void* recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank,
                    HcclComm comm, aclrtStream stream) {
  return issue(message_of({HCCL_RECV, recvBuf, count, dataType, srcRank}), comm, stream);
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t itemNum, HcclComm comm,
                             aclrtStream stream) {
  return hccl([&] {
    const std::shared_ptr<Communicator> communicator = Communicator::of(comm);
    const std::shared_ptr<Stream> queue = Stream::of(stream);
    if (itemNum == 0) return;
    std::vector<tutti_call> batch;
    const auto prepare = [&] {
      for (const HcclSendRecvItem& item :
           std::span(&required(items, "the array of items"), itemNum)) {
        NativeCall(*communicator, *queue, message_of(item)).append_to(batch);
      }
    };
    or_refuse(TUTTI_SEND, prepare,
              std::bind_front(tell_of_refusal, std::cref(*communicator), std::cref(*queue)));
    check(tutti_submit(communicator->native(), batch.data(), batch.size(), queue->for_call()));
  });
}
