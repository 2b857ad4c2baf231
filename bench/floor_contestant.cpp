// The floor: a float32 sum over shared memory with no checks, no generality and no error
// handling. It says how fast a machine can go, nothing more.
#include <mpi.h>
#include <sched.h>

#include <atomic>
#include <cstring>

#include "contestant.hpp"

namespace tutti::bench {
namespace {

// The race travels to other machines, so it cannot be compiled for this one alone.
#ifdef __x86_64__
#define TUTTI_WIDEST_VECTORS __attribute__((target_clones("default", "avx2", "avx512f")))
#else
#define TUTTI_WIDEST_VECTORS
#endif

TUTTI_WIDEST_VECTORS void add(float* out, const float* a, const float* b, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

TUTTI_WIDEST_VECTORS void add_to_both(float* out, float* other, const float* a, const float* b,
                                      size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) other[i] = out[i] = a[i] + b[i];
}

class Floor {
 public:
  Floor() {
    MPI_Comm_rank(MPI_COMM_WORLD, &me_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
    void* base = nullptr;
    MPI_Win_allocate_shared(sizeof(Region) + kPage, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base,
                            &window_);
    for (int rank = 0; rank < ranks_; ++rank) {
      MPI_Aint size = 0;
      int unit = 0;
      MPI_Win_shared_query(window_, rank, &size, &unit, &base);
      peer_.push_back(
          reinterpret_cast<Region*>(round_up(reinterpret_cast<uintptr_t>(base), kPage)));
    }
    std::memset(static_cast<void*>(peer_[me_]), 0, sizeof(Region));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;
  // Freeing is collective, so a rank that fails alone must skip it.
  ~Floor() {
    if (std::uncaught_exceptions() == 0) MPI_Win_free(&window_);
  }

  float* shared_in() const { return peer_[me_]->in; }
  float* shared_out() const { return peer_[me_]->out; }

  /// Copies a chunk in, one ahead of the chunk being summed.
  void staged(const float* in, float* out, size_t count) {
    if (count <= kLine * kLines) return packets(in, out, count);
    const size_t chunks = (count + kChunk - 1) / kChunk;
    const auto length = [&](size_t k) { return std::min(kChunk, count - k * kChunk); };
    const auto post = [&](size_t k) {
      std::memcpy(peer_[me_]->stage[(step_ + k) % kSlots], in + k * kChunk,
                  length(k) * sizeof(float));
      peer_[me_]->ready.value.store(step_ + k + 1, std::memory_order_release);
    };
    post(0);
    for (size_t k = 0; k < chunks; ++k) {
      if (k + 1 < chunks) post(k + 1);
      await(&Region::ready, step_ + k + 1);
      const float* sum = in + k * kChunk;
      for (int rank = 0; rank < ranks_; ++rank) {
        if (rank == me_) continue;
        add(out + k * kChunk, sum, peer_[rank]->stage[(step_ + k) % kSlots], length(k));
        sum = out + k * kChunk;
      }
    }
    step_ += chunks;
  }

  /// On the shared buffers: each rank sums its slice and writes it to everyone.
  void direct(size_t count) {
    meet();
    const size_t end = count * (me_ + 1) / ranks_;
    for (size_t at = count * me_ / ranks_; at < end; at += 2048) {
      const size_t length = std::min<size_t>(2048, end - at);
      float* sum = peer_[me_]->out + at;
      if (ranks_ == 2) {
        add_to_both(sum, peer_[1 - me_]->out + at, peer_[0]->in + at, peer_[1]->in + at, length);
        continue;
      }
      for (int rank = 1; rank < ranks_; ++rank)
        add(sum, rank == 1 ? peer_[0]->in + at : sum, peer_[rank]->in + at, length);
      for (int rank = 0; rank < ranks_; ++rank)
        if (rank != me_) std::memcpy(peer_[rank]->out + at, sum, length * sizeof(float));
    }
    meet();
  }

 private:
  static constexpr size_t kPage = 4096, kChunk = 8192, kSlots = 8, kLine = 15, kLines = 20;
  struct alignas(64) Line {
    float data[kLine];
    std::atomic<uint32_t> tag;
  };
  struct alignas(128) Flag {
    std::atomic<uint64_t> value;
  };
  struct Region {
    Line lines[kSlots][kLines];
    Flag ready, gate;
    alignas(kPage) float stage[kSlots][kChunk];
    float in[kMaxBytes / sizeof(float)], out[kMaxBytes / sizeof(float)];
  };

  void relax() const {
    if (ranks_ > 2) sched_yield();
#ifdef __x86_64__
    if (ranks_ <= 2) __builtin_ia32_pause();
#endif
  }
  void await(Flag Region::*flag, uint64_t value) const {
    for (int rank = 0; rank < ranks_; ++rank)
      while (rank != me_ && (peer_[rank]->*flag).value.load(std::memory_order_acquire) < value)
        relax();
  }
  void meet() {
    peer_[me_]->gate.value.store(++gate_, std::memory_order_release);
    await(&Region::gate, gate_);
  }

  /// Data and flag share a cache line: one transfer per 60 bytes.
  void packets(const float* in, float* out, size_t count) {
    const uint32_t tag = ++tag_;
    for (size_t at = 0, l = 0; at < count; at += kLine, ++l) {
      Line& line = peer_[me_]->lines[tag % kSlots][l];
      for (size_t i = 0; i < std::min(kLine, count - at); ++i) line.data[i] = in[at + i];
      line.tag.store(tag, std::memory_order_release);
    }
    const float* sum = in;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (rank == me_) continue;
      Line* lines = peer_[rank]->lines[tag % kSlots];
      for (size_t l = 0; l * kLine < count; ++l) __builtin_prefetch(&lines[l]);
      for (size_t at = 0, l = 0; at < count; at += kLine, ++l) {
        while (lines[l].tag.load(std::memory_order_acquire) != tag) relax();
        add(out + at, sum + at, lines[l].data, std::min(kLine, count - at));
      }
      sum = out;
    }
  }

  int me_ = 0;
  int ranks_ = 0;
  MPI_Win window_{};
  std::vector<Region*> peer_;
  uint32_t tag_ = 0;
  uint64_t step_ = 0;
  uint64_t gate_ = 0;
};

}  // namespace

Contestant floor_contestant(const std::string& name, bool shared) {
  const auto floor = std::make_shared<Floor>();
  const auto line_up = [floor] {
    const float one = 1;
    float sum = 0;
    floor->staged(&one, &sum, 1);
  };
  const auto prepare = [=](const Workload& workload, void* in, void* out) -> Call {
    const size_t count = workload.count;
    if (workload.kind != TUTTI_ALL_REDUCE || workload.ranks == 1) return {};
    if (shared && count > 1024) return [=](int) { floor->direct(count); };
    return [=](int) { floor->staged(static_cast<float*>(in), static_cast<float*>(out), count); };
  };
  return {name,
          TUTTI_FLOAT32,
          shared ? Buffer(floor, floor->shared_in()) : heap_buffer(),
          shared ? Buffer(floor, floor->shared_out()) : heap_buffer(),
          line_up,
          prepare};
}

}  // namespace tutti::bench
