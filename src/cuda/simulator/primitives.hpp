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

#include "cuda/layout.hpp"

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
    is_open() ? changed_.notify_all() : changed_.wait(lock, is_open);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t arrivals_ = 0;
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

/// There are far more threads than cores.
inline void relax(unsigned polls) {
  if (polls < 4) {
    sched_yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds(polls < 64 ? 100 : 1000));
  }
}

inline uint64_t load_relaxed(const uint64_t& word) {
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
}
inline uint64_t load_acquire(const uint64_t& word) {
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}
inline void store_relaxed(uint64_t& word, uint64_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
}
inline void store_relaxed(uint32_t& word, uint32_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
}
inline void store_release(uint64_t& word, uint64_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}

inline void fence() { std::atomic_thread_fence(std::memory_order_acq_rel); }
inline void full_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
/// ThreadSanitizer knows no fences, so here the store itself releases.
inline void publish(uint64_t& word, uint64_t value) { store_release(word, value); }

inline uint64_t add_relaxed(uint64_t& word, uint64_t value) {
  return __atomic_fetch_add(&word, value, __ATOMIC_RELAXED);
}
inline uint64_t and_relaxed(uint64_t& word, uint64_t value) {
  return __atomic_fetch_and(&word, value, __ATOMIC_RELAXED);
}
inline uint64_t or_release(uint64_t& word, uint64_t value) {
  return __atomic_fetch_or(&word, value, __ATOMIC_RELEASE);
}
inline uint64_t signature_word(uint64_t& word, uint64_t value) {
  uint64_t old = 0;
  __atomic_compare_exchange_n(&word, &old, value, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE);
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
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
void store_scalar(std::byte* to, T value) {
  demand_alignment(to, sizeof(T));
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
inline float as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline double as_double(uint64_t bits) { return std::bit_cast<double>(bits); }

}  // namespace tutti::cuda
