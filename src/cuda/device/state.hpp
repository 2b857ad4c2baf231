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
  uint32_t signals[kCounters];  ///< as of the last look
  bool arrived;
};

/// The start of a block's shared memory, which its program's image follows. It holds no address of
/// shared memory, so a later kernel can go on from a copy.
struct State {
  static constexpr unsigned kHeaders = 1U << kCounters;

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

    // A bit for each counter, and kHeaders.
    uint8_t looked;     ///< since the last poll in vain
    uint8_t looks_for;  ///< in a job that is a look

    bool wipes;  ///< that is still to do
    bool posted;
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
  if (from.kind != Job::copy) {  // which leaves these three unset
    to.dtype = from.dtype;
    to.op = from.op;
    to.aligned = from.aligned;
  }
  to.outputs = from.outputs;
  to.inputs = from.inputs;
  to.flagged = false;
  to.shares_jobs = true;
  to.amount = to.lengths[0] = from.amount;
  to.copies = 1;
  TUTTI_ROLLED
  for (int k = 0; k < from.outputs + from.inputs; ++k) {
    to.at[k] = from.at[k];
    to.flagged_by[k] = Job::kPlain;
  }
}

/// Where this block of `sender` writes to `reader`, in the reader's window.
TUTTI_DEVICE Inbox& inbox_of(const Team& team, const State& s, int reader, int sender) {
  const size_t offset = team.areas.inboxes(s.own.sequence % 2, block_index());
  return reinterpret_cast<Inbox*>(area_of(team, reader, offset))[sender];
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
/// two calls wipe the half of the inboxes that they do not use.
TUTTI_DEVICE bool wipes_inboxes(uint64_t sequence) {
  return sequence % (uint64_t{1} << (kStampBits - 1)) < 2;
}

TUTTI_DEVICE void write_extended_headers(const ProgramLaunch& launch, const State& s) {
  using program::Table;
  TUTTI_ROLLED
  for (int rank = 0; rank < launch.team.size; ++rank) {
    const auto entry = [&](Table table) { return launch.tables[static_cast<int>(table)][rank]; };
    inbox_of(launch.team, s, rank, launch.team.rank).extended_header = {
        launch.buffers,
        launch.bytes,
        {entry(Table::send_bytes), entry(Table::recv_bytes), entry(Table::send_offset)}};
  }
}

/// To every rank, this one too. Whatever they may read on seeing it must come before a fence.
TUTTI_DEVICE void post_header(const ProgramLaunch& launch, State& s) {
  const uint64_t fields[] = {launch.call_signature.signature, launch.call_signature.count,
                             launch.call_signature.digest, bits_of(launch.scale)};
  TUTTI_ROLLED
  for (int rank = 0; rank < launch.team.size; ++rank) {
    uint64_t* words = inbox_of(launch.team, s, rank, launch.team.rank).header;
    TUTTI_UNROLL
    for (unsigned i = 0; i < Inbox::kHeaderWords; ++i) {
      publish(words[i], program::stamped(s.own.stamp, fields[i / 2] >> i % 2 * 32));
    }
  }
  s.own.posted = true;
}

TUTTI_DEVICE void look_for_header(const ProgramLaunch& launch, State& s, int rank) {
  const Inbox& inbox = inbox_of(launch.team, s, launch.team.rank, rank);
  const auto* pairs = reinterpret_cast<const Piece*>(inbox.header);
  const Flagged call{load_words(pairs[0]), load_words(pairs[1])};
  // Acquire, paired with post_header(): the extended header, and whatever the peer has staged.
  const Flagged rest{load_words(pairs[2]),
                     {load_relaxed(inbox.header[6]), load_acquire(inbox.header[7])}};
  if (!call.is_whole(s.own.stamp) || !rest.is_whole(s.own.stamp)) return;
  Peer& peer = s.peers[rank];
  peer.call_signature = {call.plain().low, call.plain().high, rest.plain().low};
  s.scales[rank] = as_double(rest.plain().high);
  peer.arrived = true;
  if (launch.has_extended_header() &&
      peer.call_signature.signature == launch.call_signature.signature) {
    peer.buffers = inbox.extended_header.buffers;
    peer.longest_block = inbox.extended_header.longest_block;
    peer.with_us = inbox.extended_header.with_reader;
  }
}

/// All threads look at once, each into another rank's inbox. `wanted` has a bit for each counter,
/// and State::kHeaders.
TUTTI_DEVICE void look_at_peers(const ProgramLaunch& launch, State& s, unsigned wanted) {
  const Team& team = launch.team;
  TUTTI_ROLLED
  for (int rank = static_cast<int>(thread_index()); rank < team.size; rank += block_threads()) {
    Peer& peer = s.peers[rank];
    if ((wanted & State::kHeaders) != 0 && !peer.arrived) look_for_header(launch, s, rank);
    TUTTI_ROLLED
    for (unsigned counter = 0; counter < kCounters; ++counter) {
      if ((wanted >> counter & 1) == 0) continue;
      // Acquire, paired with the fence in Machine::signal().
      const uint64_t word = load_acquire(inbox_of(team, s, team.rank, rank).counters[counter]);
      if (program::is_stamped(word, s.own.stamp)) peer.signals[counter] = word;
    }
  }
}

}  // namespace tutti::cuda
