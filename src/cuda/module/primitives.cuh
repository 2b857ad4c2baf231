// The kernels' primitives on a GPU. Signals have system scope, since a peer may be another device,
// or the host.
#pragma once

#include <cuda_fp16.h>

#include "cuda/layout.hpp"

#define TUTTI_DEVICE __device__ __forceinline__
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_ROLLED _Pragma("unroll 1")

namespace tutti::cuda {

inline constexpr unsigned kWarpThreads = 32;
/// A stamp repeats after 2 to this power of calls.
inline constexpr int kStampBits = 31;
/// A look at the host's memory crosses the bus, so a waiter polls so many times between two.
inline constexpr unsigned kPollsPerLook = 256;

TUTTI_DEVICE unsigned thread_index() { return threadIdx.x; }
TUTTI_DEVICE unsigned block_threads() { return blockDim.x; }
TUTTI_DEVICE unsigned block_index() { return blockIdx.x; }
TUTTI_DEVICE unsigned grid_blocks() { return gridDim.x; }
/// It extends one thread's acquire to the whole block, and the block's accesses to its release.
TUTTI_DEVICE void sync_block() { __syncthreads(); }
TUTTI_DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(~0U, value); }

TUTTI_DEVICE uint64_t clock_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// A poll takes longer than any pause that would be worth making.
TUTTI_DEVICE void relax(unsigned /*polls*/) {}

// Words.

TUTTI_DEVICE uint64_t load_relaxed(const uint64_t& word) {
  uint64_t value;
  asm volatile("ld.relaxed.sys.b64 %0, [%1];" : "=l"(value) : "l"(&word) : "memory");
  return value;
}
TUTTI_DEVICE uint64_t load_acquire(const uint64_t& word) {
  uint64_t value;
  asm volatile("ld.acquire.sys.b64 %0, [%1];" : "=l"(value) : "l"(&word) : "memory");
  return value;
}
TUTTI_DEVICE void store_relaxed(uint64_t& word, uint64_t value) {
  asm volatile("st.relaxed.sys.b64 [%0], %1;" : : "l"(&word), "l"(value) : "memory");
}
TUTTI_DEVICE void store_relaxed(uint32_t& word, uint32_t value) {
  asm volatile("st.relaxed.sys.b32 [%0], %1;" : : "l"(&word), "r"(value) : "memory");
}
TUTTI_DEVICE void store_release(uint64_t& word, uint64_t value) {
  asm volatile("st.release.sys.b64 [%0], %1;" : : "l"(&word), "l"(value) : "memory");
}

TUTTI_DEVICE void fence() { asm volatile("fence.acq_rel.sys;" : : : "memory"); }
/// It also keeps a store ahead of a later load.
TUTTI_DEVICE void full_fence() { asm volatile("fence.sc.sys;" : : : "memory"); }
/// Releases what came before this thread's last fence(), or before this kernel.
TUTTI_DEVICE void publish(uint64_t& word, uint64_t value) { store_relaxed(word, value); }

// These return the old value. On a peer's word they need a link that has atomics.
#define TUTTI_ATOMIC(name, instruction)                                                         \
  TUTTI_DEVICE uint64_t name(uint64_t& word, uint64_t value) {                                  \
    uint64_t old;                                                                               \
    asm volatile(instruction " %0, [%1], %2;" : "=l"(old) : "l"(&word), "l"(value) : "memory"); \
    return old;                                                                                 \
  }
TUTTI_ATOMIC(add_relaxed, "atom.relaxed.sys.add.u64")
TUTTI_ATOMIC(and_relaxed, "atom.relaxed.sys.and.b64")
TUTTI_ATOMIC(or_release, "atom.release.sys.or.b64")
#undef TUTTI_ATOMIC

/// Acquires a word that is 0, by storing `value`.
TUTTI_DEVICE uint64_t try_acquire(uint64_t& word, uint64_t value) {
  uint64_t old;
  asm volatile("atom.acquire.sys.cas.b64 %0, [%1], 0, %2;"
               : "=l"(old)
               : "l"(&word), "l"(value)
               : "memory");
  return old;
}

// Data, naturally aligned. Nothing is read twice, so loads pass the first cache by.

TUTTI_DEVICE Piece load_piece(const std::byte* from) {
  Piece piece;
  asm volatile("ld.global.cg.v2.b64 {%0, %1}, [%2];"
               : "=l"(piece.low), "=l"(piece.high)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
  return piece;
}
TUTTI_DEVICE void store_piece(std::byte* to, Piece piece) {
  asm volatile("st.global.v2.b64 [%0], {%1, %2};"
               :
               : "l"(__cvta_generic_to_global(to)), "l"(piece.low), "l"(piece.high)
               : "memory");
}
template <class T>
TUTTI_DEVICE T load_scalar(const std::byte* from) {
  return *reinterpret_cast<const T*>(from);
}
/// Only the bytes from `first` to `end` are wanted. The others may be outside the buffer, or be
/// written meanwhile, which does an aligned word no harm.
TUTTI_DEVICE uint32_t load_bytes_of_word(const std::byte* word, unsigned /*first*/,
                                         unsigned /*end*/) {
  return load_scalar<uint32_t>(word);
}
template <class T>
TUTTI_DEVICE void store_scalar(std::byte* to, T value) {
  *reinterpret_cast<T*>(to) = value;
}

// Two relaxed words at once. PTX makes each of them atomic, but not the pair.

TUTTI_DEVICE Piece load_words(const Piece& from) {
  Piece piece;
  asm volatile("ld.relaxed.sys.v2.b64 {%0, %1}, [%2];"
               : "=l"(piece.low), "=l"(piece.high)
               : "l"(&from)
               : "memory");
  return piece;
}
TUTTI_DEVICE void store_words(Piece& to, Piece piece) {
  asm volatile("st.relaxed.sys.v2.b64 [%0], {%1, %2};"
               :
               : "l"(&to), "l"(piece.low), "l"(piece.high)
               : "memory");
}

// Numbers.

TUTTI_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }
TUTTI_DEVICE uint64_t bits_of(double value) { return __double_as_longlong(value); }
TUTTI_DEVICE float as_float(uint32_t bits) { return __uint_as_float(bits); }
TUTTI_DEVICE double as_double(uint64_t bits) { return __longlong_as_double(bits); }

/// Its conversions are exact, and take one instruction.
#define TUTTI_NATIVE_FLOAT16
TUTTI_DEVICE float from_float16(uint16_t code) { return __half2float(__ushort_as_half(code)); }
TUTTI_DEVICE uint16_t to_float16(float value) { return __half_as_ushort(__float2half_rn(value)); }

}  // namespace tutti::cuda
