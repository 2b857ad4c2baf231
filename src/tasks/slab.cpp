#include "tasks/slab.hpp"

#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

#include "base/types.hpp"

namespace tutti {
namespace {

constexpr size_t kSlabBytes = 4096;
constexpr size_t kAlignment = alignof(std::max_align_t);

// It starts with more holds than it can have objects, and the maker gives the spare ones back at
// the end. So making an object touches no shared counter.
struct alignas(kSlabBytes) Slab {
  std::atomic<size_t> holds{kSlabBytes};

  void release(size_t count) {
    // Acquire and release: every object's use comes before the deletion.
    if (holds.fetch_sub(count, std::memory_order_acq_rel) == count) delete this;
  }
};

struct Maker {
  Slab* slab = nullptr;
  size_t used = kSlabBytes;
  size_t objects = 0;

  void retire() {
    if (slab != nullptr) std::exchange(slab, nullptr)->release(kSlabBytes - objects);
    used = kSlabBytes;
  }
};
thread_local Maker maker;

// Apart from the maker, which must still work for destructors that run after this one.
struct Retirement {
  ~Retirement() { maker.retire(); }
};

}  // namespace

void* slab_allocate(size_t bytes) {
  if (bytes > kMostSlabBytes) throw std::bad_alloc();
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  Maker& mine = maker;
  if (mine.used + bytes > kSlabBytes) {
    thread_local const Retirement at_exit;
    mine.retire();
    mine = {new Slab, kCacheLine, 0};
  }
  ++mine.objects;
  std::byte* address = reinterpret_cast<std::byte*>(mine.slab) + mine.used;
  mine.used += bytes;
  // The last user of these lines was another core.
  for (size_t ahead = 0; ahead < bytes; ahead += kCacheLine)
    __builtin_prefetch(address + bytes + kMostSlabBytes + ahead, 1);
  return address;
}

void slab_free(void* address) noexcept {
  reinterpret_cast<Slab*>(reinterpret_cast<uintptr_t>(address) & ~(kSlabBytes - 1))->release(1);
}

}  // namespace tutti
