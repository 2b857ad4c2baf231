// Reduce-scatter of floats by pulling: each rank adds its block of every input to its output, in
// no fixed order. For up to 16 ranks.
#pragma once

#include "mesh.hpp"

namespace example {

/// After the Buffers, it takes the bytes of one block, which are not zero.
inline CcuResult reduce_scatter(CcuKernelArg argument) {
  const Mesh& mesh = *static_cast<const Mesh*>(argument);
  Ends ends(mesh);
  ccu::Variable bytes, offset;
  ccu::LoadArg(bytes, 3);
  offset = bytes * mesh.rank;

  ccu::Event done;  // a bit for each rank
  ends.in.addr += offset;
  ccu::LocalCopy(ends.out, ends.in, bytes, done, 1 << mesh.rank);
  ccu::EventWait(done, 1 << mesh.rank);
  for (uint32_t peer : mesh.peers) {
    ends.peer_in[peer].addr += offset;
    ccu::ReadReduce(mesh.channels[peer], ends.out, ends.peer_in[peer], bytes, HCCL_DATA_TYPE_FP32,
                    HCCL_REDUCE_SUM, done, 1 << peer);
  }
  for (uint32_t peer : mesh.peers) ccu::EventWait(done, 1 << peer);

  leave_together(mesh);
  return CCU_SUCCESS;
}

}  // namespace example
