// Mesh all-reduce of floats, for 2 to 8 ranks. Each rank owns a slice. Piece by piece, it reads
// that slice of every input into buffers, sums them in rank order, and writes the sum to every
// output. A LoopGroup keeps kCopies pieces in flight.
#pragma once

#include <algorithm>

#include "mesh.hpp"

namespace example {

constexpr uint64_t kPieceBytes = 4096;
constexpr uint32_t kCopies = 4;

/// Launch it with launch_all_reduce.
inline CcuResult all_reduce(CcuKernelArg argument) {
  const Mesh& mesh = *static_cast<const Mesh*>(argument);
  Ends ends(mesh);
  ccu::Variable start, loop_config, offset_config, looped, rest;
  uint32_t id = 3;
  for (const ccu::Variable& each : {start, loop_config, offset_config, looped, rest})
    ccu::LoadArg(each, id++);

  ccu::Array<ccu::CcuBuffer> buffers(kCopies * mesh.size);
  ccu::Array<ccu::Event> events(kCopies);  // each has a bit for each rank
  ccu::Variable bytes;
  const auto sum_a_piece = [&] {
    const ccu::Event& done = events[0];
    const uint16_t own = 1 << mesh.rank;
    const uint16_t all = (1 << mesh.size) - 1;
    for (uint32_t peer : mesh.peers)
      ccu::Read(mesh.channels[peer], buffers[peer], ends.peer_in[peer], bytes, done, 1 << peer);
    ccu::LocalCopy(buffers[mesh.rank], ends.in, bytes, done, own);
    ccu::EventWait(done, all);
    ccu::LocalReduce(buffers.data(), mesh.size, HCCL_DATA_TYPE_FP32, HCCL_DATA_TYPE_FP32,
                     HCCL_REDUCE_SUM, bytes, done);
    ccu::EventWait(done);
    for (uint32_t peer : mesh.peers)
      ccu::Write(mesh.channels[peer], ends.peer_out[peer], buffers[0], bytes, done, 1 << peer);
    ccu::LocalCopy(ends.out, buffers[0], bytes, done, own);
    ccu::EventWait(done, all);
  };
  const auto advance = [&](const ccu::Variable& by) {
    ends.in.addr += by;
    ends.out.addr += by;
    for (uint32_t peer : mesh.peers) {
      ends.peer_in[peer].addr += by;
      ends.peer_out[peer].addr += by;
    }
  };

  advance(start);
  bytes = kPieceBytes;
  CCU_IF(looped != 0) {
    ccu::Variable parallel_config;
    parallel_config = uint64_t{kCopies - 1} << 55 | uint64_t{1} << 41;  // one loop, and its clones
    ccu::Loop loop(loop_config, ccu::Func(sum_a_piece));
    ccu::LoopGroup group(parallel_config, offset_config, kCopies, {loop});
    advance(looped);
  }
  CCU_WHILE(rest != 0) {
    CCU_IF(rest < bytes) { bytes = rest; }
    sum_a_piece();
    advance(bytes);
    rest -= bytes;
  }

  leave_together(mesh);
  return CCU_SUCCESS;
}

/// The buffers may be the same.
inline void launch_all_reduce(const Mesh& mesh, CcuKernelHandle kernel, const Buffers& buffers,
                              uint64_t count) {
  constexpr uint64_t kMostIterations = 8191;
  const uint64_t start = count * mesh.rank / mesh.size * sizeof(float);
  const uint64_t slice = count * (mesh.rank + 1) / mesh.size * sizeof(float) - start;
  const uint64_t iterations = std::min(slice / (kCopies * kPieceBytes), kMostIterations);
  const uint64_t per_copy = iterations * kPieceBytes;
  const uint64_t loop_config = kPieceBytes << 13 | iterations;
  const uint64_t offset_config = per_copy << 21 | mesh.size << 10 | 1;
  mesh.launch(kernel, {buffers.in, buffers.out, buffers.token, start, loop_config, offset_config,
                       kCopies * per_copy, slice - kCopies * per_copy});
}

}  // namespace example
