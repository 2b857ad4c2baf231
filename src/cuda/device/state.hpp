// What a block knows of its call, and the headers through which it tells its peers.
#pragma once

#include "cuda/device/pieces.hpp"

namespace tutti::cuda {

/// What a peer's header has said.
struct Peer {
  CallSignature call_signature;
  Buffers buffers;
  uint64_t longest_block;
  ExtendedHeader::Pair with_us;
  bool arrived;
};

/// The start of a block's shared memory, which its program's image follows. It holds no address of
/// shared memory, so a later kernel can go on from a copy.
struct State {
  Job job;

  // The first thread's own. The others read it only while they do a job.
  struct Own {
    uint64_t sequence;
    uint32_t stamp;
    uint64_t start;  ///< of this block's slice
    uint64_t bytes;
    uint32_t signals[kCounters];
    uint32_t lanes;  ///< those that have not ended; the first is the program itself
    uint32_t lane;
    uint32_t loop_rounds;
    Window* locked;  ///< whose accumulator the job holds

    bool posted;
    bool looked;  ///< for the headers, since the last poll in vain
    bool agreed;
    bool differs;  ///< some header is unlike ours
    bool finished;

    // Of the current round of all lanes.
    bool moved;
    bool spins;  ///< it waits for nothing that needs a peer's next kernel
    bool paused;
    uint32_t awaited;
    Patience patience;

    ErrorCode error_code;
    uint64_t details[Report::kDetails];
  } own;

  uint64_t starved;
  Peer peers[kMostRanks];
  double scales[kMostRanks];
};
static_assert(sizeof(State) <= Image::kStateBytes);

/// This is for the helping blocks, whose operands are never flagged.
TUTTI_DEVICE void copy_job(Job& to, const Job& from) {
  to.kind = from.kind;
  if (from.kind == Job::stop) return;
  to.dtype = from.dtype;
  to.op = from.op;
  to.outputs = from.outputs;
  to.inputs = from.inputs;
  to.aligned = from.aligned;
  to.flagged = false;
  to.shares_jobs = true;
  to.amount = from.amount;
  TUTTI_ROLLED
  for (int k = 0; k < from.outputs + from.inputs; ++k) {
    to.at[k] = from.at[k];
    to.flagged_by[k] = Job::kPlain;
  }
}

TUTTI_DEVICE Header& header_of(const Team& team, const State& s, int rank) {
  return team.windows[rank]->headers[s.own.sequence % 2][block_index()];
}

/// The blocks of a call add kTicketsPerCall between them, so the quotient changes only when the
/// last has read it.
TUTTI_DEVICE uint64_t take_sequence(Window& window, unsigned blocks) {
  static_assert(kMostBlocks <= Window::kTicketsPerCall);
  const uint64_t share = block_index() == 0 ? Window::kTicketsPerCall - (blocks - 1) : 1;
  return add_relaxed(window.tickets, share) / Window::kTicketsPerCall + 1;
}

/// Never 0, which is what a word holds until it is written.
TUTTI_DEVICE uint32_t stamp_of(uint64_t sequence) {
  return (sequence % (uint64_t{1} << kStampBits)) | uint32_t{1} << 31;
}

/// A word that has been left alone for a whole period of stamps would look new. So twice in each,
/// two calls wipe the half of the headers that they do not use.
TUTTI_DEVICE bool wipes_headers(uint64_t sequence) {
  return sequence % (uint64_t{1} << (kStampBits - 1)) < 2;
}

TUTTI_DEVICE void write_extended_header(const ProgramLaunch& launch,
                                        ExtendedHeader& extended_header) {
  using program::Table;
  extended_header.buffers = launch.buffers;
  extended_header.scale = launch.scale;
  extended_header.longest_block = launch.bytes;
  TUTTI_ROLLED
  for (int rank = 0; launch.uneven && rank < launch.team.size; ++rank) {
    const auto entry = [&](Table table) { return launch.tables[static_cast<int>(table)][rank]; };
    extended_header.with[rank] = {entry(Table::send_bytes), entry(Table::recv_bytes),
                                  entry(Table::send_offset)};
  }
}

/// Whatever the peers may read on seeing it must come before a fence.
TUTTI_DEVICE void post_header(const ProgramLaunch& launch, State& s) {
  uint64_t* words = header_of(launch.team, s, launch.team.rank).call_signature;
  const uint64_t fields[] = {launch.call_signature.signature, launch.call_signature.count,
                             launch.call_signature.digest};
  TUTTI_UNROLL
  for (unsigned i = 0; i < Header::kSignatureWords; ++i) {
    publish(words[i], program::stamped(s.own.stamp, fields[i / 2] >> i % 2 * 32));
  }
  s.own.posted = true;
}

/// All threads look at once, each for another rank's header. This rank's is among them.
TUTTI_DEVICE void look_for_headers(const ProgramLaunch& launch, State& s) {
  const Team& team = launch.team;
  TUTTI_ROLLED
  for (int rank = static_cast<int>(thread_index()); rank < team.size; rank += block_threads()) {
    Peer& peer = s.peers[rank];
    if (peer.arrived) continue;
    const Header& header = header_of(team, s, rank);
    const auto* pairs = reinterpret_cast<const Piece*>(header.call_signature);
    const Piece signature = load_words(pairs[0]);
    const Piece count = load_words(pairs[1]);
    // Acquire, paired with post_header(): the extended header, and whatever the peer has staged.
    const Piece digest{load_relaxed(header.call_signature[4]),
                       load_acquire(header.call_signature[5])};
    const uint32_t stamp = s.own.stamp;
    if (!Flagged{signature, count}.is_whole(stamp) || !Flagged::has_stamp(digest, stamp)) continue;
    peer.call_signature = {Flagged::plain_word(signature), Flagged::plain_word(count),
                           Flagged::plain_word(digest)};
    peer.arrived = true;
    if (!launch.has_extended_header() ||
        peer.call_signature.signature != launch.call_signature.signature)
      continue;
    peer.buffers = header.extended_header.buffers;
    peer.longest_block = header.extended_header.longest_block;
    peer.with_us = header.extended_header.with[team.rank];
    s.scales[rank] = header.extended_header.scale;
  }
}

}  // namespace tutti::cuda
