// The shape of one benchmarked call: who gives what, and where it must arrive. `tutti bench` and
// the programs under bench/ share it, so that a size means the same in both.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/types.hpp"

namespace tutti::bench {

/// Stands for "sendrecv": every rank sends to the next, and receives from the one before.
inline constexpr tutti_call_kind kSendRecv = TUTTI_SEND;
/// Stands for "pingpong", which only the race has: each even rank sends to the next, which answers.
inline constexpr tutti_call_kind kPingPong = TUTTI_RECV;

inline std::string pattern_name(tutti_call_kind kind) {
  if (kind == kPingPong) return "pingpong";
  return kind == kSendRecv ? "sendrecv" : name_of(kind);
}

inline std::map<std::string, tutti_call_kind> patterns_by_name() {
  std::map<std::string, tutti_call_kind> patterns;
  for (int index = 0; index <= kSendRecv; ++index) {
    const auto kind = static_cast<tutti_call_kind>(index);
    patterns[pattern_name(kind)] = kind;
  }
  return patterns;
}

constexpr bool is_rooted(tutti_call_kind kind) {
  return kind == TUTTI_REDUCE || kind == TUTTI_BROADCAST || kind == TUTTI_GATHER ||
         kind == TUTTI_SCATTER;
}

constexpr bool reduces(tutti_call_kind kind) {
  return kind == TUTTI_ALL_REDUCE || kind == TUTTI_REDUCE || kind == TUTTI_REDUCE_SCATTER ||
         kind == TUTTI_REDUCE_SCATTER_V;
}

/// Whether the larger buffer is made of one block for each rank.
constexpr bool has_blocks(tutti_call_kind kind) {
  return kind >= TUTTI_ALL_GATHER && kind <= TUTTI_SCATTER;
}

/// A run of a rank's output, and the run of input that it comes from.
struct Segment {
  static constexpr int kReduction = -1;

  size_t out_offset;
  size_t count;
  int source;  ///< a rank, or kReduction
  size_t in_offset;
};

struct Workload {
  /// `elements` sizes the larger buffer, as in nccl-tests. It is rounded down to whole blocks, of
  /// at least one element. Uneven forms alternate between half a block and one and a half.
  Workload(tutti_call_kind pattern, size_t elements, int own_rank, int rank_count)
      : kind(pattern), rank(own_rank), ranks(rank_count) {
    const size_t blocks = has_blocks(kind) ? ranks : 1;
    count = kind == TUTTI_BARRIER ? 0 : std::max<size_t>(1, elements / blocks);
    total = count * blocks;
    counts = row(rank);
    offsets = packed(counts);
    in_count = gathers() ? counts[rank] : total;
    out_count = scatters() ? counts[rank] : total;
    if (kind != TUTTI_ALL_TO_ALL_MATRIX) return;
    for (int from = 0; from < ranks; ++from)
      for (const size_t cell : row(from)) matrix.push_back(cell);
  }

  bool gathers() const {
    return kind == TUTTI_ALL_GATHER || kind == TUTTI_ALL_GATHER_V || kind == TUTTI_GATHER;
  }
  bool scatters() const {
    return kind == TUTTI_REDUCE_SCATTER || kind == TUTTI_REDUCE_SCATTER_V || kind == TUTTI_SCATTER;
  }
  int next() const { return (rank + 1) % ranks; }
  int previous() const { return (rank + ranks - 1) % ranks; }

  /// What this rank's output holds after the call.
  std::vector<Segment> expected(int root) const {
    if (kind == TUTTI_BARRIER) return {};
    if ((kind == TUTTI_REDUCE || kind == TUTTI_GATHER) && rank != root) return {};
    if (kind == kSendRecv) return {{0, total, previous(), 0}};
    if (kind == kPingPong) return {{0, total, rank ^ 1, 0}};
    if (!has_blocks(kind) || scatters())
      return {{0, out_count, reduces(kind) ? Segment::kReduction : root,
               scatters() ? offsets[rank] : 0}};
    std::vector<Segment> segments;
    segments.reserve(ranks);
    for (int from = 0; from < ranks; ++from)
      segments.push_back(
          {offsets[from], counts[from], from, gathers() ? 0 : packed(row(from))[rank]});
    return segments;
  }

  tutti_call_kind kind;
  int rank;
  int ranks;
  size_t count;  ///< the count that an even call takes
  size_t total;  ///< elements in the larger buffer
  size_t in_count;
  size_t out_count;
  std::vector<size_t> counts;  ///< per rank; an all-to-all sends and receives by the same ones
  std::vector<size_t> offsets;
  std::vector<size_t> matrix;

 private:
  /// The blocks of rank `owner`'s larger buffer.
  std::vector<size_t> row(int owner) const {
    std::vector<size_t> blocks(ranks, count);
    const bool exchanges = kind == TUTTI_ALL_TO_ALL_V || kind == TUTTI_ALL_TO_ALL_MATRIX;
    if (!exchanges && kind != TUTTI_ALL_GATHER_V && kind != TUTTI_REDUCE_SCATTER_V) return blocks;
    for (int even = 0; even + 1 < ranks; even += 2) {
      blocks[even] -= count / 2;
      blocks[even + 1] += count / 2;
    }
    if (exchanges) std::rotate(blocks.begin(), blocks.begin() + owner, blocks.end());
    return blocks;
  }

  static std::vector<size_t> packed(std::vector<size_t> blocks) {
    std::exclusive_scan(blocks.begin(), blocks.end(), blocks.begin(), size_t{0});
    return blocks;
  }
};

/// The workload as a batch for tutti_submit: a sum, rooted at rank 0. It points into `workload`.
inline std::vector<tutti_call> calls_of(const Workload& workload, tutti_dtype dtype, const void* in,
                                        void* out) {
  const auto& sent = workload.matrix.empty() ? workload.counts : workload.matrix;
  const tutti_call call = {.struct_size = sizeof(tutti_call),
                           .kind = workload.kind,
                           .dtype = dtype,
                           .op = TUTTI_SUM,
                           .in = in,
                           .out = out,
                           .count = workload.count,
                           .send_counts = sent.data(),
                           .send_offsets = workload.offsets.data(),
                           .recv_counts = workload.counts.data(),
                           .recv_offsets = workload.offsets.data(),
                           .peer = workload.next()};
  if (workload.kind != kSendRecv) return {call};
  tutti_call receive = call;
  receive.kind = TUTTI_RECV;
  receive.peer = workload.previous();
  return {call, receive};
}

}  // namespace tutti::bench
