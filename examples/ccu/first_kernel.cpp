#include <acl/acl_rt.h>
#include <ccu/ccu_launch.h>
#include <ccu/ccu_res.h>
#include <hccl/hccl.h>
#include <hccl/hccl_ccu_res.h>
#include <hccl/hccl_channel.h>
#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res.h>

#include <ccu/ccu_primitives.hpp>
#include <cstdio>
#include <cstdlib>
#include <thread>

using namespace AscendC::ccu;

// Copies the peer's input to this rank's output.
static CcuResult fetch(CcuKernelArg argument) {
  const ChannelHandle channel = *static_cast<const ChannelHandle*>(argument);
  Variable in, in_token, out, out_token, bytes;
  LoadArg(in, 0);
  LoadArg(in_token, 1);
  LoadArg(out, 2);
  LoadArg(out_token, 3);
  LoadArg(bytes, 4);

  // Each sets one of the peer's variables, and then a bit of the peer's notify 0.
  WriteVariableWithNotify(channel, in, 0, 0, 0b01);
  WriteVariableWithNotify(channel, in_token, 1, 0, 0b10);
  NotifyWait(channel, 0, 0b11);
  Variable peer_in = GetResByChannel<Variable>(channel, 0);
  Variable peer_token = GetResByChannel<Variable>(channel, 1);

  RemoteAddr from;
  from.addr = peer_in;
  from.token = peer_token;
  LocalAddr to;
  to.addr = out;
  to.token = out_token;
  Event done;
  CCU_IF(bytes != 0) {
    Read(channel, to, from, bytes, done);
    EventWait(done);
  }

  // Neither rank may end, and reuse its input, while the other still reads that.
  NotifyRecord(channel, 1);
  NotifyWait(channel, 1);
  return CCU_SUCCESS;
}

static void check(int code) {
  if (code == 0) return;
  std::fprintf(stderr, "%s\n", aclGetRecentErrMsg());
  std::_Exit(EXIT_FAILURE);
}

static void run_rank(uint32_t rank, const HcclRootInfo* root) {
  const uint32_t peer = 1 - rank;
  HcclComm comm = nullptr;
  aclrtStream stream = nullptr;
  check(aclrtSetDevice(static_cast<int32_t>(rank)));
  check(HcclCommInitRootInfo(2, root, rank, &comm));
  check(aclrtCreateStream(&stream));

  // A channel, over the link to the peer. Layer 0 is this host, and layer 1 the network.
  CommLink* links = nullptr;
  uint32_t count = 0;
  check(HcclRankGraphGetLinks(comm, 0, rank, peer, &links, &count));
  HcclChannelDesc desc;
  check(HcclChannelDescInit(&desc, 1));
  desc.remoteRank = peer;
  desc.channelProtocol = links[0].linkAttr.linkProtocol;
  desc.localEndpoint = links[0].srcEndpointDesc;
  desc.remoteEndpoint = links[0].dstEndpointDesc;
  ChannelHandle channel = 0;
  check(HcclChannelAcquire(comm, COMM_ENGINE_CCU, &desc, 1, &channel));

  // Registering calls fetch(&channel), once.
  CcuInsHandle instance = 0;
  CcuKernelHandle kernel = 0;
  const void* argument = &channel;
  check(HcclCommQueryCcuIns(comm, &instance, &count));
  check(HcommCcuKernelRegisterStart(instance));
  check(HcommCcuKernelRegister(instance, 0, "fetch", reinterpret_cast<void*>(fetch), &argument, 1,
                               &kernel));
  check(HcommCcuKernelRegisterEnd(instance));

  // The five words that LoadArg takes.
  int32_t value = 100 + static_cast<int32_t>(rank);
  const uint64_t bytes = sizeof value;
  void* in = nullptr;
  void* out = nullptr;
  check(aclrtMalloc(&in, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMalloc(&out, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMemcpy(in, bytes, &value, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
  uint64_t words[] = {reinterpret_cast<uintptr_t>(in), 0, reinterpret_cast<uintptr_t>(out), 0,
                      bytes};
  check(HcommCcuGetMemToken(words[0], bytes, &words[1]));
  check(HcommCcuGetMemToken(words[2], bytes, &words[3]));

  // A thread stands for a stream, on which launches run in order.
  ThreadHandle thread = 0;
  check(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CCU, stream, 0, &thread));
  check(HcommCcuKernelLaunch(thread, kernel, words, 5));
  check(aclrtSynchronizeStream(stream));
  check(aclrtMemcpy(&value, bytes, out, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  std::printf("rank %u got %d\n", rank, value);
  if (value != 100 + static_cast<int32_t>(peer)) std::abort();

  check(aclrtFree(in));
  check(aclrtFree(out));
  check(aclrtDestroyStream(stream));
  check(HcclCommDestroy(comm));
  check(aclrtResetDevice(static_cast<int32_t>(rank)));
}

int main() {
  HcclRootInfo root;
  check(aclInit(nullptr));
  check(HcclGetRootInfo(&root));
  std::thread other(run_rank, 1, &root);
  run_rank(0, &root);
  other.join();
  check(aclFinalize());
}
