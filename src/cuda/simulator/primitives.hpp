// The kernels' primitives on host threads. module/primitives.cuh says what each is for.
#pragma once

#include <sched.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "cuda/simulator/meter.hpp"

#define TUTTI_DEVICE inline
#define TUTTI_UNROLL
#define TUTTI_ROLLED

namespace tutti::cuda {

inline constexpr unsigned kWarpThreads = 1;
/// So few that any test of a few dozen calls sees stamps repeat.
inline constexpr int kStampBits = 4;
inline constexpr unsigned kPollsPerLook = 8;
/// Fewer than most tests have ranks, and a divisor of no buffer's length.
inline constexpr unsigned kSimulatedThreads = 3;

class BlockBarrier {
 public:
  void arrive_and_wait() {
    std::unique_lock lock(mutex_);
    const uint64_t generation = arrivals_++ / kSimulatedThreads;
    const auto is_open = [&] { return arrivals_ / kSimulatedThreads != generation; };
    Progress& progress = progress_[generation % 2];
    meter.await_loads();
    arrivals_ % kSimulatedThreads == 1 ? void(progress = meter.progress)
                                       : progress.merge(meter.progress);
    is_open() ? changed_.notify_all() : changed_.wait(lock, is_open);
    meter.progress = progress;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t arrivals_ = 0;
  Progress progress_[2];  // by generation, since a thread may reach the next before another wakes
};

struct PlaceInGrid {
  unsigned thread;
  unsigned block;
  unsigned blocks;
  BlockBarrier* barrier;
};
inline thread_local PlaceInGrid place_in_grid;

inline unsigned thread_index() { return place_in_grid.thread; }
inline unsigned block_threads() { return kSimulatedThreads; }
inline unsigned block_index() { return place_in_grid.block; }
inline unsigned grid_blocks() { return place_in_grid.blocks; }
inline void sync_block() { place_in_grid.barrier->arrive_and_wait(); }
inline uint32_t warp_max(uint32_t value) { return value; }

inline uint64_t clock_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void use_loads() {
  if (counts_costs) meter.await_loads();
}

/// There are far more threads than cores.
inline void relax(unsigned polls) {
  use_loads();
  if (polls < 4) {
    sched_yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds(polls < 64 ? 100 : 1000));
  }
}

inline uint64_t load_relaxed(const uint64_t& word) {
  if (counts_costs) meter.load_flag(&word, sizeof word);
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
}
inline uint64_t load_acquire(const uint64_t& word) {
  if (counts_costs) meter.load_flag(&word, sizeof word);
  use_loads();
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}
inline void store_relaxed(uint64_t& word, uint64_t value) {
  if (counts_costs) meter.store_flag(&word, sizeof word);
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
}
inline void store_relaxed(uint32_t& word, uint32_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
}

inline void fence() {
  if (counts_costs) meter.fence();
  std::atomic_thread_fence(std::memory_order_acq_rel);
}
inline void full_fence() {
  fence();
  std::atomic_thread_fence(std::memory_order_seq_cst);
}
/// ThreadSanitizer knows no fences, so here the store itself releases.
inline void publish(uint64_t& word, uint64_t value) {
  if (counts_costs) meter.store_flag(&word, sizeof word);
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}
inline void store_release(uint64_t& word, uint64_t value) {
  fence();
  publish(word, value);
}

/// An atomic costs what a load does that is used at once.
inline uint64_t* updated(uint64_t& word) {
  if (counts_costs) meter.load_flag(&word, sizeof word);
  use_loads();
  return &word;
}
inline uint64_t add_relaxed(uint64_t& word, uint64_t value) {
  return __atomic_fetch_add(updated(word), value, __ATOMIC_RELAXED);
}
inline uint64_t and_relaxed(uint64_t& word, uint64_t value) {
  return __atomic_fetch_and(updated(word), value, __ATOMIC_RELAXED);
}
inline uint64_t or_release(uint64_t& word, uint64_t value) {
  fence();
  return __atomic_fetch_or(updated(word), value, __ATOMIC_RELEASE);
}
inline uint64_t try_acquire(uint64_t& word, uint64_t value) {
  uint64_t old = 0;
  __atomic_compare_exchange_n(updated(word), &old, value, false, __ATOMIC_ACQUIRE,
                              __ATOMIC_ACQUIRE);
  return old;
}

/// A GPU ends the context for what a CPU forgives.
inline void demand_alignment(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes == 0) return;
  std::fprintf(stderr, "simulated kernel: misaligned access of %zu bytes at %p\n", bytes, address);
  std::abort();
}

template <class T>
T load_scalar(const std::byte* from) {
  demand_alignment(from, sizeof(T));
  if (counts_costs) meter.load_data(from, sizeof(T));
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
/// The other bytes are neither touched nor right.
inline uint32_t load_bytes_of_word(const std::byte* word, unsigned first, unsigned end) {
  demand_alignment(word, sizeof(uint32_t));
  if (counts_costs) meter.load_data(word, end - first);
  uint32_t value = 0xa5a5a5a5;
  std::memcpy(reinterpret_cast<std::byte*>(&value) + first, word + first, end - first);
  return value;
}
template <class T>
void store_scalar(std::byte* to, T value) {
  demand_alignment(to, sizeof(T));
  if (counts_costs) meter.store_data(to, sizeof(T));
  std::memcpy(to, &value, sizeof value);
}
inline Piece load_piece(const std::byte* from) { return load_scalar<Piece>(from); }
inline void store_piece(std::byte* to, Piece piece) { store_scalar(to, piece); }

inline Piece load_words(const Piece& from) {
  demand_alignment(&from, sizeof from);
  return {load_relaxed(from.low), load_relaxed(from.high)};
}
inline void store_words(Piece& to, Piece piece) {
  demand_alignment(&to, sizeof to);
  store_relaxed(to.low, piece.low);
  store_relaxed(to.high, piece.high);
}

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline uint64_t bits_of(double value) { return std::bit_cast<uint64_t>(value); }
inline float as_float(uint32_t bits) {
  use_loads();
  return std::bit_cast<float>(bits);
}
inline double as_double(uint64_t bits) {
  use_loads();
  return std::bit_cast<double>(bits);
}

}  // namespace tutti::cuda
