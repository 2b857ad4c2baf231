#include "kernels/copy.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernels/float_environment.hpp"
#include "kernels/prefetch.hpp"
#include "kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Only whole lines of `to` are stored by vectors: a part of a line that is streamed must be merged
// in memory, which is very slow.
template <bool kStreams>
HWY_INLINE void copy_lines(std::byte* to, const std::byte* from, size_t bytes) {
  const hn::CappedTag<uint8_t, kCacheLine> d;
  size_t at = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  if (at != 0) std::memcpy(to, from, at);
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    // Nothing is fetched beyond the end, where the lines may be another rank's to write.
    if (!kStreams && at + kLoadLead < bytes) {
      prefetch_for_write(to + at + kStoreLead, 1);
      prefetch(from + at + kLoadLead, 1);
    }
    for (size_t offset = at; offset < at + kCacheLine; offset += hn::MaxLanes(d)) {
      const auto vector = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + offset));
      auto* place = reinterpret_cast<uint8_t*>(to + offset);
      kStreams ? hn::Stream(vector, d, place) : hn::Store(vector, d, place);
    }
  }
  if (at != bytes) std::memcpy(to + at, from + at, bytes - at);
}

void copy_prefetching(std::byte* to, const std::byte* from, size_t bytes) {
  copy_lines<false>(to, from, bytes);
}

void copy_streaming(std::byte* to, const std::byte* from, size_t bytes) {
  copy_lines<true>(to, from, bytes);
}

}  // namespace
}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <hwy/cache_control.h>

namespace tutti {

HWY_EXPORT(copy_prefetching);
HWY_EXPORT(copy_streaming);

void copy_bytes(CopyMethod method, std::byte* to, const std::byte* from, size_t bytes) {
  const auto [low, high] =
      std::minmax({reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from)});
  if (method == CopyMethod::library || high - low < bytes) {
    std::memmove(to, from, bytes);
  } else if (method == CopyMethod::prefetching) {
    HWY_DYNAMIC_DISPATCH(copy_prefetching)(to, from, bytes);
  } else {
    HWY_DYNAMIC_DISPATCH(copy_streaming)(to, from, bytes);
    // On x86 a release does not order non-temporal stores. Without this fence a peer could see
    // our next signal before the data.
    hwy::FlushStream();
  }
}

// The results go through a buffer that stays in the first cache, so that every kernel can stream
// without code of its own. It is short, so that the core overlaps one piece's stores with the next
// one's loads.
void reduce_bytes(ReduceKernel kernel, const ReduceJob& job, size_t streamed) {
  if (streamed == 0) return run_kernel(kernel, job);
  constexpr size_t kPieceBytes = kKiB;
  constexpr size_t kWidestElement = 8;
  alignas(kCacheLine) std::array<std::byte, kPieceBytes> piece;
  std::byte* const result = piece.data();
  std::array<const std::byte*, kMostReduceOperands> inputs;
  const auto stream = HWY_DYNAMIC_DISPATCH(copy_streaming);
  const DefaultFloatModes modes;

  // The first piece ends with a line of the output, so that the others start on one.
  const size_t skew = reinterpret_cast<uintptr_t>(job.outputs[0]) % kCacheLine;
  size_t bytes = kPieceBytes - round_down(skew, kWidestElement);
  for (size_t at = 0; at < job.bytes; at += bytes, bytes = kPieceBytes) {
    bytes = std::min(bytes, job.bytes - at);
    for (size_t k = 0; k < job.input_count; ++k) {
      inputs[k] = job.inputs[k] + at;
      if (at + kLoadLead < job.bytes) prefetch(inputs[k] + kLoadLead, kPieceBytes);
    }
    kernel({&result, 1, inputs.data(), job.input_count, bytes, job.scales});
    for (size_t k = 0; k < job.output_count; ++k) {
      if (k < streamed) {
        stream(job.outputs[k] + at, result, bytes);
      } else {
        std::memcpy(job.outputs[k] + at, result, bytes);
      }
    }
  }
  hwy::FlushStream();
}

// A rank's input and its neighbours' buffers share the cache with its output. A virtual machine
// may report the whole of a cache of which it has a small part, or report none.
size_t least_uncached_bytes() {
  static const size_t bytes = [] {
    const long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return cache > 0 ? std::clamp<size_t>(cache / 4, 4 * kMiB, 16 * kMiB) : 8 * kMiB;
  }();
  return bytes;
}

}  // namespace tutti
#endif
