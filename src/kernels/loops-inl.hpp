// The loops that apply an operation to buffers of a format.
//
// They advance in steps that never overlap, and a step reads all its inputs before it writes, so
// an output may be an input. Tails run the same vector code, so they give the same bits.

// Highway includes this file once per target.
#if defined(TUTTI_KERNELS_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_LOOPS_INL
#undef TUTTI_KERNELS_LOOPS_INL
#else
#define TUTTI_KERNELS_LOOPS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/prefetch.hpp"
#include "kernels/reduce.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Unaligned access to the first `size` bytes of a stored vector: all of it, or 8, 4, 2 or 1.
/// The small sizes go through a register, since a vector load from a buffer that smaller stores
/// have just filled would stall.
template <class Format>
struct Memory {
  using D = typename Format::Stored;
  using Lane = hn::TFromD<D>;
  static constexpr size_t kVectorBytes = hn::MaxLanes(D()) * sizeof(Lane);

  static HWY_INLINE hn::Vec<D> load(const std::byte* from, size_t size) {
#if HWY_TARGET == HWY_SCALAR
    Lane lane{};
    copy_piece(&lane, from, size);
    return hn::Set(D(), lane);
#else
    if (size == kVectorBytes) {
      const hn::Repartition<uint8_t, D> bytes;
      return hn::BitCast(D(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
    }
    uint64_t word = 0;
    copy_piece(&word, from, size);
    return hn::BitCast(D(), hn::Set(hn::Repartition<uint64_t, D>(), word));
#endif
  }

  static HWY_INLINE void store(hn::Vec<D> v, std::byte* to, size_t size) {
#if HWY_TARGET == HWY_SCALAR
    const Lane piece = hn::GetLane(v);
#else
    if (size == kVectorBytes) {
      const hn::Repartition<uint8_t, D> bytes;
      return hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(to));
    }
    const uint64_t piece = hn::GetLane(hn::BitCast(hn::Repartition<uint64_t, D>(), v));
#endif
    copy_piece(to, &piece, size);
  }

 private:
  template <size_t kSize = std::min<size_t>(8, kVectorBytes)>
  static HWY_INLINE void copy_piece(void* to, const void* from, size_t size) {
    if constexpr (kSize > Format::kElementBytes) {
      if (size != kSize) return copy_piece<kSize / 2>(to, from, size);
    }
    std::memcpy(to, from, kSize);
  }
};

template <class Format, class Op>
class Loops {
 public:
  /// Any job.
  static void general(const ReduceJob& job) { general_from(0, job); }

  /// Any job, with code of its own for the shapes that two ranks produce, and for many inputs.
  static void tuned(const ReduceJob& job) {
    if constexpr (Format::kElementBytes > 1) {
      if (HWY_LIKELY(job.input_count == 2)) {
        if (HWY_LIKELY(job.output_count == 1)) return pair(std::array{job.outputs[0]}, job);
        if (job.output_count == 2) return pair(std::array{job.outputs[0], job.outputs[1]}, job);
      }
    }
    general_from(job.input_count > 2 && job.bytes >= kBlockBytes ? in_groups(job) : 0, job);
  }

 private:
  using Wide = hn::Vec<typename Format::Wide>;
  static constexpr size_t kParts = Format::kParts;
  static constexpr size_t kVectorBytes = Memory<Format>::kVectorBytes;
  /// Enough for four independent accumulators, which hide the latency of an addition.
  static constexpr size_t kBlockVectors = 4 / kParts;
  static constexpr size_t kBlockBytes = kBlockVectors * kVectorBytes;

  using Totals = Wide[kBlockVectors][kParts];

  static HWY_NOINLINE void general_from(size_t at, const ReduceJob& job) {
    // Copies, because the compiler must assume that a store of bytes changes `job`.
    const std::span inputs(job.inputs, job.input_count);
    const std::span outputs(job.outputs, job.output_count);
    const double* scales = job.scales;
    const size_t end = job.bytes;

    for (; end - at >= kBlockBytes; at += kBlockBytes) {
      fetch_ahead(outputs, at, kBlockBytes, end);
      step<kBlockVectors>(outputs, inputs, scales, at, kVectorBytes);
    }
    while (at < end) {
      const size_t left = end - at;
      const size_t size =
          left >= kVectorBytes ? kVectorBytes : std::bit_floor(std::min<size_t>(left, 8));
      step<1>(outputs, inputs, scales, at, size);
      at += size;
    }
  }

  /// A core follows only a few streams, and the ranks' slots all fall in the same sets of its
  /// cache. So this takes a tile of a few inputs at a time, still in their order, while it fetches
  /// the next few. It does the whole blocks, and returns their bytes.
  static HWY_NOINLINE size_t in_groups(const ReduceJob& job) {
    constexpr size_t kGroup = 4;
    constexpr size_t kTileBytes = 2 * kKiB;
    const std::span inputs(job.inputs, job.input_count);
    const std::span outputs(job.outputs, job.output_count);
    const double* scales = job.scales;
    const size_t end = round_down(job.bytes, kBlockBytes);
    Totals carried[kTileBytes / kBlockBytes];

    for (size_t tile = 0; tile < end; tile += kTileBytes) {
      const size_t tile_end = std::min(tile + kTileBytes, end);
      for (size_t first = 0; first < inputs.size(); first += kGroup) {
        const size_t last = std::min(first + kGroup, inputs.size());
        const bool finishes = last == inputs.size();
        const std::span next = inputs.subspan(finishes ? 0 : last);
        const size_t lead = finishes ? kTileBytes : 0;
        for (size_t at = tile; at < tile_end; at += kBlockBytes) {
          if (at + lead < end) {
            for (size_t k = 0; k < std::min(kGroup, next.size()); ++k) {
              prefetch(next[k] + at + lead, kBlockBytes);
            }
          }
          Totals& kept = carried[(at - tile) / kBlockBytes];
          Totals totals;
          if (first == 0) {
            start(totals, inputs[0] + at, scales, kVectorBytes);
          } else {
            assign(totals, kept);
          }
          for (size_t i = std::max<size_t>(first, 1); i < last; ++i) {
            add(totals, inputs[i] + at, scales, i, kVectorBytes);
          }
          if (finishes) {
            fetch_ahead(outputs, at, kBlockBytes, end);
            finish(totals, outputs, inputs.size(), at, kVectorBytes);
          } else {
            assign(kept, totals);
          }
        }
      }
    }
    return end;
  }

  static HWY_INLINE void assign(Totals& to, const Totals& from) {
    for (size_t v = 0; v < kBlockVectors; ++v) {
      for (size_t p = 0; p < kParts; ++p) to[v][p] = from[v][p];
    }
  }

  template <size_t kOutputs>
  static HWY_INLINE void pair(const std::array<std::byte*, kOutputs> outputs,
                              const ReduceJob& job) {
    const std::array inputs{job.inputs[0], job.inputs[1]};
    const double* scales = job.scales;
    const size_t end = job.bytes;

    size_t at = 0;
    // A small job's time goes to taken branches, so it is the one laid out straight.
    if (HWY_UNLIKELY(end >= kVectorBytes)) {
      steps<4, kVectorBytes>(outputs, inputs, scales, at, end);
      steps<1, kVectorBytes>(outputs, inputs, scales, at, end);
      if (at == end) return;
    }
    steps<1, 8>(outputs, inputs, scales, at, end);
    if (HWY_LIKELY(at == end)) return;
    steps<1, 4>(outputs, inputs, scales, at, end);
    steps<1, 2>(outputs, inputs, scales, at, end);
  }

  /// Advances `at` by as many steps of one size as fit.
  template <size_t kVectors, size_t kSize, class Outputs, class Inputs>
  static HWY_INLINE void steps(const Outputs& outputs, const Inputs& inputs, const double* scales,
                               size_t& at, size_t end) {
    static_assert(Format::kElementBytes >= 2);
    if constexpr (Format::kElementBytes <= kSize && kSize <= kVectorBytes) {
      for (; at + kVectors * kSize <= end; at += kVectors * kSize) {
        if constexpr (kVectors > 1) {
          fetch_ahead(outputs, at, kVectors * kSize, end);
          // One of them is a peer's, and the hardware fetches too little ahead for so far a cache.
          for (const std::byte* input : inputs) {
            if (at + kLoadLead < end) prefetch(input + at + kLoadLead, kVectors * kSize);
          }
        }
        step<kVectors>(outputs, inputs, scales, at, kSize);
      }
    }
  }

  /// Never beyond the end, where the lines may be another rank's to write.
  template <class Outputs>
  static HWY_INLINE void fetch_ahead(const Outputs& outputs, size_t at, size_t bytes, size_t end) {
    if (at + kStoreLead + bytes > end) return;
    for (const std::byte* output : outputs) prefetch_for_write(output + at + kStoreLead, bytes);
  }

  /// Reduces `kVectors` stretches of `size` bytes, from offset `at`.
  template <size_t kVectors, class Outputs, class Inputs>
  static HWY_INLINE void step(const Outputs& outputs, const Inputs& inputs, const double* scales,
                              size_t at, size_t size) {
    Wide totals[kVectors][kParts];
    start(totals, inputs[0] + at, scales, size);
    for (size_t i = 1; i < inputs.size(); ++i) add(totals, inputs[i] + at, scales, i, size);
    finish(totals, outputs, inputs.size(), at, size);
  }

  template <size_t kVectors>
  static HWY_INLINE void start(Wide (&totals)[kVectors][kParts], const std::byte* input,
                               const double* scales, size_t size) {
    for (size_t v = 0; v < kVectors; ++v) {
      Format::decode(Memory<Format>::load(input + v * size, size), totals[v]);
      for (Wide& total : totals[v]) total = Op::enter(total, scales, 0);
    }
  }

  template <size_t kVectors>
  static HWY_INLINE void add(Wide (&totals)[kVectors][kParts], const std::byte* input,
                             const double* scales, size_t index, size_t size) {
    for (size_t v = 0; v < kVectors; ++v) {
      Wide parts[kParts];
      Format::decode(Memory<Format>::load(input + v * size, size), parts);
      for (size_t p = 0; p < kParts; ++p) {
        totals[v][p] = Op::combine(totals[v][p], Op::enter(parts[p], scales, index));
      }
    }
  }

  template <size_t kVectors, class Outputs>
  static HWY_INLINE void finish(Wide (&totals)[kVectors][kParts], const Outputs& outputs,
                                size_t input_count, size_t at, size_t size) {
    hn::Vec<typename Format::Stored> results[kVectors];
    for (size_t v = 0; v < kVectors; ++v) {
      for (Wide& total : totals[v]) total = Op::leave(total, input_count);
      results[v] = Format::encode(totals[v]);
    }
    for (std::byte* output : outputs) {
      for (size_t v = 0; v < kVectors; ++v) {
        Memory<Format>::store(results[v], output + at + v * size, size);
      }
    }
  }
};

}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
