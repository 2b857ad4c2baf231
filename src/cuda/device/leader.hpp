// What a block's first thread does between two jobs: it gives the lanes their turns, reaches
// agreement, waits, and gives up.
#pragma once

#include "cuda/device/machine.hpp"

namespace tutti::cuda {

class Leader {
 public:
  TUTTI_DEVICE Leader(const ProgramLaunch& launch, std::byte* shared)
      : launch_(launch),
        team_(launch.team),
        shared_(shared),
        s_(*reinterpret_cast<State*>(shared)),
        own_(s_.own) {}

  /// While the other threads fetch the image.
  TUTTI_DEVICE void begin_call() {
    Window& window = own_window(team_);
    const uint64_t sequence = take_sequence(window, launch_.shares_jobs ? 1 : grid_blocks());
    const bool failed = load_acquire(window.failed) != 0;
    own_ = {};
    own_.sequence = sequence;
    own_.stamp = stamp_of(sequence);
    own_.lanes = 1;
    s_.starved = 0;
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      s_.peers[rank].arrived = false;
      TUTTI_UNROLL
      for (uint32_t& signals : s_.peers[rank].signals) signals = 0;
    }
    if (failed) {
      own_.error_code = ErrorCode::ended;
      return;
    }
    own_.wipes = block_index() == 0 && wipes_inboxes(sequence);
    if (launch_.has_extended_header()) write_extended_headers(launch_, s_);
    // Flagged data announces itself, so its header can go first, and cross the peers' on the way.
    if (launch_.flagged && !own_.wipes) post_header(launch_, s_);
  }

  /// Once the image, or the last round's state, is in place.
  TUTTI_DEVICE void begin_round() {
    s_.job.kind = Job::none;
    s_.job.shares_jobs = false;
    own_.looked = 0;
    if (launch_.round == 0) {
      Machine machine(launch_, shared_);
      machine.program_counters()[0] = 0;
      machine.registers()[program::kRoot] = launch_.root;
      machine.registers()[program::kSlotBytes] = launch_.slot_bytes;
      machine.take_slice(launch_.bytes, launch_.slice_bytes);
    }
    if (launch_.rounds == 0) return;
    // The watcher opens the gates of a communicator that has ended, and they should stay open.
    Note& note = *team_.note;
    if (load_acquire(note.stop) != 0 || load_acquire(own_window(team_).failed) != 0) {
      own_.error_code = ErrorCode::ended;
    } else if (block_index() == 0) {
      store_relaxed(note.round, own_.sequence << Note::kRoundBits | launch_.round);
      store_relaxed(note.collective_wait.signature, launch_.call_signature.signature);
      store_relaxed(note.collective_wait.count, shown_count());
      TUTTI_ROLLED
      for (int rank = 0; rank < team_.size; ++rank) {
        store_relaxed(note.gates[(launch_.round + 1) % 2][rank], 0);
      }
    }
  }

  /// Leaves the next job in the state. The last is `stop`.
  TUTTI_DEVICE void find_job() {
    end_job();
    if (own_.wipes) return start_wipe();
    if (launch_.flagged && !own_.posted && own_.error_code == ErrorCode::none) {
      fence();  // for the wipe, which has kept the header back
      post_header(launch_, s_);
    }
    bool suspended = false;
    while (s_.job.kind == Job::none && own_.error_code == ErrorCode::none && !own_.finished &&
           !suspended) {
      Machine machine(launch_, shared_);
      const program::Stop stop = machine.run_lane();
      if (machine.wants_agreement() && agree(machine)) continue;
      if (s_.job.kind == Job::none && own_.error_code == ErrorCode::none)
        suspended = !turn(machine, stop);
    }
    if (s_.job.kind == Job::none) {
      if (suspended && launch_.round + 1 == launch_.rounds) own_.error_code = ErrorCode::unfinished;
      if (own_.error_code != ErrorCode::none) fail();
      if (own_.finished) let_go();
      own_.patience.end(team_.note->collective_wait);
      s_.job.kind = Job::stop;
    }
    if (launch_.shares_jobs && grid_blocks() > 1) post_grid_job();
  }

 private:
  /// A shorter job is done before the other blocks would have heard of it.
  static constexpr uint64_t kLeastSharedAmount = 16 * kKiB;
  /// Ranks that disagree wait this long for the rest, so that the minority gets the blame.
  static constexpr uint64_t kAwaitMajorityNs = 100'000'000;
  /// How long a failed call waits for its peers to let go of its buffers. They are running.
  static constexpr uint64_t kLetGoWithinNs = 2'000'000'000;

  TUTTI_DEVICE uint64_t stamped_mark() const { return program::stamped(own_.stamp, 0); }

  /// An uneven call has a digest in that word.
  TUTTI_DEVICE uint64_t shown_count() const {
    return launch_.uneven ? launch_.bytes / element_bytes(launch_.dtype)
                          : launch_.call_signature.count;
  }

  /// No peer writes to the other half before it has our header, which follows this. What one still
  /// writes there of the last call has a fresh stamp, and goes with the next wipe.
  TUTTI_DEVICE void start_wipe() {
    own_.wipes = false;
    s_.job.kind = Job::wipe;
    s_.job.at[0] = area_of(team_, team_.rank, team_.areas.inboxes((own_.sequence + 1) % 2, 0));
    s_.job.amount = team_.most_blocks * team_.size * sizeof(Inbox);
  }

  /// Tells the peers that this block no longer touches their buffers.
  TUTTI_DEVICE void let_go() {
    if (!launch_.direct) return;
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      publish(inbox_of(team_, s_, rank, team_.rank).left, stamped_mark());
    }
  }

  TUTTI_DEVICE void post_grid_job() {
    Job& job = s_.job;
    const bool moves_data = job.kind >= Job::copy && job.kind <= Job::widen;
    job.shares_jobs = moves_data && job.amount >= kLeastSharedAmount;
    if (!job.shares_jobs && job.kind != Job::stop) return;
    GridJob& grid_job = own_window(team_).grid_job;
    copy_job(grid_job.job, job);
    // Release, paired with the acquire in await_job(): the job, and all that we have waited for.
    store_release(grid_job.posted, load_relaxed(grid_job.posted) + 1);
  }

  TUTTI_DEVICE void end_job() {
    if (s_.job.shares_jobs) {
      // The other blocks wait for nobody else, so this needs no timeout.
      const GridJob& grid_job = own_window(team_).grid_job;
      const uint64_t posted = load_relaxed(grid_job.posted);
      TUTTI_ROLLED
      for (unsigned block = 1; block < grid_blocks(); ++block) {
        for (unsigned polls = 0; load_acquire(grid_job.done[block]) != posted; ++polls)
          relax(polls);
      }
    }
    if (own_.locked != nullptr) store_release(own_.locked->accumulator, 0);
    own_.locked = nullptr;
    if (s_.starved != 0) {
      own_.error_code = static_cast<ErrorCode>(s_.starved >> 8);
      own_.awaited = 1U << (s_.starved & 0xff);
    }
    s_.job.kind = Job::none;
    s_.job.shares_jobs = false;
  }

  /// Goes on to the next lane. After the last, it waits if none got further. It returns false
  /// where the stream is to do the waiting.
  TUTTI_DEVICE bool turn(const Machine& machine, program::Stop stop) {
    own_.paused |= stop == program::Stop::paused;
    if (stop != program::Stop::finished) {
      ++own_.lane;
    } else if (own_.lane == 0) {
      return own_.finished = true;
    } else {
      machine.program_counters()[own_.lane] = machine.program_counters()[--own_.lanes];
      own_.moved = true;
    }
    if (own_.agreed && own_.lane < own_.lanes) return true;
    own_.lane = 0;

    const bool suspends = launch_.rounds != 0 && !own_.moved && !own_.spins && !own_.paused;
    // Going round a loop is not progress, or a loop that does nothing would never time out.
    ShownWait& shown = team_.note->collective_wait;
    if (own_.moved) own_.patience.end(shown);
    if (own_.paused) {
      own_.error_code = own_.patience.look(team_, 0);
    } else if (!own_.moved && !suspends) {
      own_.error_code = own_.patience.after_poll(team_, own_.awaited,
                                                 own_.differs ? kAwaitMajorityNs : ~uint64_t{0});
      own_.patience.show(shown, launch_.call_signature.signature, shown_count(), own_.awaited);
    }
    if (own_.error_code == ErrorCode::none) own_.awaited = 0;
    own_.moved = own_.spins = own_.paused = false;
    own_.looked = 0;
    return !suspends;
  }

  /// Says whether there is now agreement, a job or trouble. Otherwise headers are missing.
  TUTTI_DEVICE bool agree(Machine& machine) {
    if (!own_.posted) {
      fence();
      post_header(launch_, s_);
    }
    uint32_t missing = 0;
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      const Peer& peer = s_.peers[rank];
      if (!peer.arrived) {
        missing |= 1U << rank;
      } else if (peer.call_signature.signature != launch_.call_signature.signature ||
                 peer.call_signature.count != launch_.call_signature.count ||
                 peer.call_signature.digest != launch_.call_signature.digest) {
        own_.differs = true;
      }
    }
    if (missing != 0) {
      if (machine.start_look(State::kHeaders)) return true;
      own_.awaited = missing;
      return false;
    }
    if (own_.differs) {
      own_.error_code = ErrorCode::mismatch;
    } else {
      accept_headers(machine);
    }
    return true;
  }

  TUTTI_DEVICE void accept_headers(Machine& machine) {
    if (launch_.uneven) settle_pairs(machine);
    if (launch_.direct) {
      // Paired with the fence in fail(): either we see that a peer has given its buffers back to
      // its caller, or it sees our header and waits for us.
      full_fence();
      if (load_acquire(own_window(team_).failed) != 0) own_.error_code = ErrorCode::ended;
    }
    own_.agreed = own_.moved = true;
  }

  TUTTI_DEVICE void settle_pairs(Machine& machine) {
    uint64_t longest = 0;
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      const Peer& peer = s_.peers[rank];
      const uint64_t sends = launch_.tables[static_cast<int>(program::Table::send_bytes)][rank];
      const uint64_t expects = launch_.tables[static_cast<int>(program::Table::recv_bytes)][rank];
      if (peer.longest_block > longest) longest = peer.longest_block;
      const bool inward = peer.with_us.sends != expects;
      if (!inward && peer.with_us.receives == sends) continue;
      own_.error_code = ErrorCode::pair_mismatch;
      own_.details[0] = inward ? rank : team_.rank;
      own_.details[1] = inward ? peer.with_us.sends : sends;
      own_.details[2] = inward ? team_.rank : rank;
      own_.details[3] = inward ? expects : peer.with_us.receives;
    }
    machine.take_slice(longest, slice_bytes(longest, grid_blocks(), kSliceStep));
  }

  TUTTI_DEVICE void fail() {
    // A mismatch is the likely reason why others are late, or have left.
    if (own_.differs && own_.error_code != ErrorCode::ended) own_.error_code = ErrorCode::mismatch;
    give_up(team_, own_.error_code, [&](Report& report) {
      uint32_t arrived = 0;
      TUTTI_ROLLED
      for (int rank = 0; rank < team_.size; ++rank) {
        if (!s_.peers[rank].arrived) continue;
        arrived |= 1U << rank;
        report.call_signatures[rank] = s_.peers[rank].call_signature;
      }
      report.call_signatures[team_.rank] = launch_.call_signature;
      report.sequence = own_.sequence;
      report.ranks =
          own_.error_code == ErrorCode::mismatch ? arrived | 1U << team_.rank : own_.awaited;
      TUTTI_ROLLED
      for (unsigned i = 0; i < Report::kDetails; ++i) report.details[i] = own_.details[i];
    });
    own_.error_code = ErrorCode::ended;
    if (!own_.posted || !launch_.direct) return;
    fence();  // paired with the acquire below
    let_go();
    full_fence();
    const uint64_t since = clock_ns();
    TUTTI_ROLLED
    for (int rank = 0; rank < team_.size; ++rank) {
      const Inbox& inbox = inbox_of(team_, s_, team_.rank, rank);
      if (!program::is_stamped(load_relaxed(inbox.header[0]), own_.stamp)) continue;
      for (unsigned polls = 0;
           load_acquire(inbox.left) != stamped_mark() && clock_ns() - since < kLetGoWithinNs;
           ++polls) {
        relax(polls);
      }
    }
  }

  const ProgramLaunch& launch_;
  const Team& team_;
  std::byte* shared_;
  State& s_;
  State::Own& own_;
};

}  // namespace tutti::cuda
