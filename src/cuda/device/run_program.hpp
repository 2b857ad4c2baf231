// The kernel that runs a program.
#pragma once

#include "cuda/device/leader.hpp"
#include "cuda/device/loops.hpp"

namespace tutti::cuda {

/// What the first thread of a helping block does in place of leading.
TUTTI_DEVICE void await_job(GridJob& grid_job, Job& job) {
  uint64_t& done = grid_job.done[block_index()];
  uint64_t taken = load_relaxed(done);
  // Release, paired with the acquire in Leader::end_job().
  if (job.kind != Job::none) store_release(done, ++taken);
  // The leader always ends with `stop`, so this needs no timeout.
  for (unsigned polls = 0; load_acquire(grid_job.posted) == taken; ++polls) relax(polls);
  copy_job(job, grid_job.job);
  if (job.kind == Job::stop) store_relaxed(done, taken + 1);
}

/// All threads, between global and shared memory.
TUTTI_DEVICE void copy_shared(void* to, const void* from, size_t bytes) {
  TUTTI_ROLLED
  for (unsigned i = thread_index(); i < bytes / kPieceBytes; i += block_threads()) {
    static_cast<Piece*>(to)[i] = static_cast<const Piece*>(from)[i];
  }
}

TUTTI_DEVICE void do_job(const ProgramLaunch& launch, State& s) {
  const bool shares_jobs = s.job.shares_jobs;
  const Share share{(shares_jobs ? block_index() * block_threads() : 0) + thread_index(),
                    (shares_jobs ? grid_blocks() : 1) * block_threads()};
  const Worker worker{share, launch.team, s.job, s.own.stamp, s.scales, s.starved};
  if (s.job.kind == Job::copy) copy(worker);
  if (s.job.kind == Job::reduce) reduce(worker);
  if (s.job.kind == Job::widen) widen(worker);
  if (s.job.kind == Job::wipe) wipe(worker);
}

TUTTI_DEVICE void run_program(const ProgramLaunch& launch, std::byte* shared) {
  const Team& team = launch.team;
  State& s = *reinterpret_cast<State*>(shared);
  Leader leader(launch, shared);
  const bool is_first = thread_index() == 0;
  const bool helps = launch.shares_jobs && block_index() != 0;
  const auto saved = [&] { return area_of(team, team.rank, team.areas.saved(block_index())); };

  if (helps) {
    if (is_first) s.job.kind = Job::none;
  } else if (launch.round != 0) {
    copy_shared(shared, saved(), launch.image.shared_bytes());
  } else {
    if (is_first) leader.begin_call();
    copy_shared(shared + Image::kStateBytes, launch.image.data, launch.image.bytes);
    std::byte* flags = area_of(team, team.rank, team.areas.scratch() + launch.scratch_bytes);
    TUTTI_ROLLED
    for (uint64_t word = thread_index(); word < launch.flag_words; word += block_threads()) {
      store_scalar<uint64_t>(flags + word * sizeof(uint64_t), 0);
    }
  }
  sync_block();
  if (is_first && !helps) leader.begin_round();

  for (;;) {
    if (is_first) helps ? await_job(own_window(team).grid_job, s.job) : leader.find_job();
    sync_block();
    if (s.job.kind == Job::stop) break;
    do_job(launch, s);
    // After any job, not only a look: then the headers are often in before they are wanted.
    const unsigned wanted = helps                           ? 0
                            : s.job.kind == Job::look       ? s.own.looks_for
                            : s.own.posted && !s.own.agreed ? State::kHeaders
                                                            : 0;
    if (wanted != 0) look_at_peers(launch, s, wanted);
    sync_block();
  }
  if (!helps && launch.round + 1 < launch.rounds) {
    copy_shared(saved(), shared, launch.image.shared_bytes());
  }
}

}  // namespace tutti::cuda
