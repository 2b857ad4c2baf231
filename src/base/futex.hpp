// Sleeping on a word of shared memory. std::atomic's wait does not reach across processes.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cmath>

#include "base/clock.hpp"

namespace tutti {

/// Sleeps while `word` holds `value`, until a wake with one of `bits`, a signal or the deadline.
inline void futex_wait(std::atomic<uint32_t>& word, uint32_t value, Time deadline,
                       uint32_t bits = FUTEX_BITSET_MATCH_ANY) {
  const int64_t time = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
  const timespec until{time / 1'000'000'000, time % 1'000'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, &until, nullptr, bits);
}

/// Wakes all who sleep with one of `bits`, in one system call.
inline void futex_wake(std::atomic<uint32_t>& word, uint32_t bits = FUTEX_BITSET_MATCH_ANY) {
  syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

}  // namespace tutti
