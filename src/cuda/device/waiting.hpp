// How long a kernel waits, and how it gives up. It never traps, which would end the context.
#pragma once

#include "cuda/device/primitives.hpp"
#include "cuda/launch.hpp"

namespace tutti::cuda {

TUTTI_DEVICE Window& own_window(const Team& team) { return *team.windows[team.rank]; }
TUTTI_DEVICE std::byte* area_of(const Team& team, int rank, size_t offset) {
  return reinterpret_cast<std::byte*>(team.windows[rank]) + offset;
}

/// One wait. It starts as zeros.
struct Patience {
  uint32_t polls;
  uint32_t gone;  ///< as of the last look, so those ranks have been polled once more since
  uint64_t since;

  /// After a poll in vain for the ranks in `awaited`. `most_ns` may shorten the timeout.
  TUTTI_DEVICE ErrorCode after_poll(const Team& team, uint32_t awaited, uint64_t most_ns = ~0ULL) {
    relax(polls);
    return ++polls % kPollsPerLook == 0 ? look(team, awaited, most_ns) : ErrorCode::none;
  }

  TUTTI_DEVICE ErrorCode look(const Team& team, uint32_t awaited, uint64_t most_ns = ~0ULL) {
    const Note& note = *team.note;
    // Acquire, paired with give_up() and the watcher: the cause can be found once we have ended.
    if (load_acquire(own_window(team).failed) != 0 || load_acquire(note.stop) != 0) {
      return ErrorCode::ended;
    }
    if ((gone & awaited) != 0) return ErrorCode::lost;
    gone = load_acquire(note.gone);
    const uint64_t time = load_relaxed(note.running_ns) + 1;
    if (since == 0) since = time;
    const uint64_t waited = time - since;
    return waited > most_ns || waited > load_relaxed(note.timeout_ns) ? ErrorCode::timeout
                                                                      : ErrorCode::none;
  }

  /// After a poll. It tells the host of the wait as often as it looks there.
  TUTTI_DEVICE void show(ShownWait& shown, uint64_t signature, uint64_t count, uint32_t awaited,
                         int32_t tag = 0) const {
    if (polls % kPollsPerLook != 0 || since == 0) return;
    store_relaxed(shown.signature, signature);
    store_relaxed(shown.count, count);
    store_relaxed(shown.tag, tag);
    store_relaxed(shown.since_ns, since - 1);
    store_relaxed(shown.awaited, awaited);
  }

  /// Another block that still waits will show its wait again.
  TUTTI_DEVICE void end(ShownWait& shown) {
    if (since != 0) store_relaxed(shown.awaited, 0);
    *this = {};
  }
};

/// Ends the communicator's kernels on all ranks. The first block of a rank to come here has `fill`
/// write the report.
template <class Fill>
TUTTI_DEVICE void give_up(const Team& team, ErrorCode error_code, Fill fill) {
  if (error_code != ErrorCode::ended) {
    Window& window = own_window(team);
    if (try_acquire(window.reporting, 1) != 0) {
      // Our stream must not go on before the report is there.
      for (unsigned polls = 0; load_acquire(window.failed) == 0; ++polls) relax(polls);
      return;
    }
    fill(team.note->report);
    store_release(team.note->report.error_code, static_cast<uint64_t>(error_code));
  }
  fence();
  TUTTI_ROLLED
  for (int rank = 0; rank < team.size; ++rank) publish(team.windows[rank]->failed, 1);
}

}  // namespace tutti::cuda
