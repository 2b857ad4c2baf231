// What the CCU examples share: a channel to every peer, and the two ends of a mesh kernel.
#pragma once

#include <acl/acl_rt.h>
#include <ccu/ccu_launch.h>
#include <ccu/ccu_res.h>
#include <hccl/hccl.h>
#include <hccl/hccl_ccu_res.h>
#include <hccl/hccl_channel.h>

#include <ccu/ccu_primitives.hpp>
#include <stdexcept>
#include <vector>

namespace example {

namespace ccu = AscendC::ccu;

inline void check(int code) {
  if (code != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

inline uint64_t token_for(const void* pointer, uint64_t bytes) {
  uint64_t token = 0;
  check(HcommCcuGetMemToken(address_of(pointer), bytes, &token));
  return token;
}

/// The link of the lowest layer that has one: within a host, or else over the network.
inline const CommLink* link_between(HcclComm comm, uint32_t rank, uint32_t peer) {
  uint32_t* layers = nullptr;
  uint32_t layer_count = 0;
  check(HcclRankGraphGetLayers(comm, &layers, &layer_count));
  for (uint32_t i = 0; i < layer_count; ++i) {
    CommLink* links = nullptr;
    uint32_t link_count = 0;
    check(HcclRankGraphGetLinks(comm, layers[i], rank, peer, &links, &link_count));
    if (link_count > 0) return links;
  }
  throw std::runtime_error("two ranks have no link");
}

/// Every kernel's first arguments. One token serves for all of a rank's memory.
struct Buffers {
  uint64_t in;
  uint64_t out;
  uint64_t token;
};

/// The host's side. It is also the argument of each kernel.
struct Mesh {
  Mesh(HcclComm comm, aclrtStream stream) {
    check(HcclGetRankId(comm, &rank));
    check(HcclGetRankSize(comm, &size));
    check(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CCU, stream, 0, &thread));
    uint32_t instances = 0;
    check(HcclCommQueryCcuIns(comm, &instance, &instances));

    channels.resize(size);
    for (uint32_t step = 1; step < size; ++step) {
      const uint32_t peer = (rank + step) % size;
      const CommLink* link = link_between(comm, rank, peer);
      HcclChannelDesc desc;
      check(HcclChannelDescInit(&desc, 1));
      desc.remoteRank = peer;
      desc.channelProtocol = link->linkAttr.linkProtocol;
      desc.localEndpoint = link->srcEndpointDesc;
      desc.remoteEndpoint = link->dstEndpointDesc;
      check(HcclChannelAcquire(comm, COMM_ENGINE_CCU, &desc, 1, &channels[peer]));
      peers.push_back(peer);
    }
  }

  CcuKernelHandle add(const char* name, CcuResult (*kernel)(CcuKernelArg)) const {
    const void* argument = this;
    CcuKernelHandle handle = 0;
    check(HcommCcuKernelRegisterStart(instance));
    check(HcommCcuKernelRegister(instance, 0, name, reinterpret_cast<void*>(kernel), &argument, 1,
                                 &handle));
    check(HcommCcuKernelRegisterEnd(instance));
    return handle;
  }

  void launch(CcuKernelHandle kernel, std::initializer_list<uint64_t> arguments) const {
    check(HcommCcuKernelLaunch(thread, kernel, arguments.begin(),
                               static_cast<uint32_t>(arguments.size())));
  }

  uint32_t rank = 0;
  uint32_t size = 0;
  std::vector<uint32_t> peers;
  std::vector<ChannelHandle> channels;  ///< by rank
  ThreadHandle thread = 0;
  CcuInsHandle instance = 0;
};

/// In a kernel: all ranks' buffers. Making it loads arguments 0 to 2, and exchanges them.
struct Ends {
  explicit Ends(const Mesh& mesh) : peer_in(mesh.size), peer_out(mesh.size) {
    ccu::Array<ccu::Variable> own(3);
    for (uint32_t i = 0; i < 3; ++i) {
      ccu::LoadArg(own[i], i);
      for (uint32_t peer : mesh.peers)
        ccu::WriteVariableWithNotify(mesh.channels[peer], own[i], i, 0, 1 << i);
    }
    point(in, own[0], own[2]);
    point(out, own[1], own[2]);
    for (uint32_t peer : mesh.peers) {
      const auto sent = [&](uint32_t i) {
        return ccu::GetResByChannel<ccu::Variable>(mesh.channels[peer], i);
      };
      ccu::NotifyWait(mesh.channels[peer], 0, 0b111);
      point(peer_in[peer], sent(0), sent(2));
      point(peer_out[peer], sent(1), sent(2));
    }
  }

  template <class Pair>
  static void point(const Pair& pair, const ccu::Variable& address, const ccu::Variable& token) {
    pair.addr = address;
    pair.token = token;
  }

  ccu::LocalAddr in;
  ccu::LocalAddr out;
  std::vector<ccu::RemoteAddr> peer_in;  ///< by rank
  std::vector<ccu::RemoteAddr> peer_out;
};

/// In a kernel, once its transfers have finished: waits until no peer uses this rank's buffers.
inline void leave_together(const Mesh& mesh) {
  for (uint32_t peer : mesh.peers) ccu::NotifyRecord(mesh.channels[peer], 1);
  for (uint32_t peer : mesh.peers) ccu::NotifyWait(mesh.channels[peer], 1);
}

}  // namespace example
