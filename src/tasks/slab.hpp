// Memory for small objects that one thread makes and another soon frees. With malloc, the two would
// fight over its lists; here the maker only advances through a page of its own.
#pragma once

#include <cstddef>

namespace tutti {

inline constexpr size_t kMostSlabBytes = 512;

void* slab_allocate(size_t bytes);
void slab_free(void* address) noexcept;

/// For std::allocate_shared.
template <class T>
struct SlabAllocator {
  using value_type = T;

  SlabAllocator() = default;
  template <class Other>
  SlabAllocator(const SlabAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(slab_allocate(count * sizeof(T))); }
  void deallocate(T* address, size_t /*count*/) { slab_free(address); }
  bool operator==(const SlabAllocator&) const = default;
};

}  // namespace tutti
