// All-gather by pushing: each rank writes its block into every output. For up to 16 ranks.
#pragma once

#include "mesh.hpp"

namespace example {

/// After the Buffers, it takes the bytes of one block, which are not zero.
inline CcuResult all_gather(CcuKernelArg argument) {
  const Mesh& mesh = *static_cast<const Mesh*>(argument);
  Ends ends(mesh);
  ccu::Variable bytes, offset;
  ccu::LoadArg(bytes, 3);
  offset = bytes * mesh.rank;

  ccu::Event written;  // a bit for each rank
  for (uint32_t peer : mesh.peers) {
    ends.peer_out[peer].addr += offset;
    ccu::Write(mesh.channels[peer], ends.peer_out[peer], ends.in, bytes, written, 1 << peer);
  }
  ends.out.addr += offset;
  ccu::LocalCopy(ends.out, ends.in, bytes, written, 1 << mesh.rank);
  ccu::EventWait(written, (1 << mesh.size) - 1);

  leave_together(mesh);
  return CCU_SUCCESS;
}

}  // namespace example
