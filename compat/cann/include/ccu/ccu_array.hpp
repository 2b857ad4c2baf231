#pragma once

#include <ccu/ccu_buffer.hpp>
#include <ccu/ccu_event.hpp>
#include <ccu/ccu_variable.hpp>
#include <vector>

namespace AscendC {
namespace ccu {

/// Consecutively numbered Variables, Events or CcuBuffers. The buffers are contiguous.
template <class T>
class Array {
 public:
  explicit Array(uint32_t count) { fill(detail::allocate(T::kPool, count), count); }
  /// The first `count` of what the host has reserved.
  Array(uint64_t reserved, uint32_t count) {
    static_assert(T::kPool != detail::Pool::buffers, "the host cannot reserve buffers");
    fill(detail::bind(T::kPool, reserved, 0, count), count);
  }
  Array(Array&&) noexcept = default;
  Array& operator=(Array&&) noexcept = default;

  T& operator[](uint32_t index) { return items_[index]; }
  const T& operator[](uint32_t index) const { return items_[index]; }
  T* data() { return items_.data(); }
  const T* data() const { return items_.data(); }
  uint32_t size() const { return static_cast<uint32_t>(items_.size()); }

 private:
  void fill(uint64_t first, uint32_t count) {
    items_.reserve(count);
    for (uint32_t i = 0; i < count; ++i) {
      items_.emplace_back(detail::NoAllocTag{});
      items_.back().handle = first + i;
    }
  }

  std::vector<T> items_;
};

}  // namespace ccu
}  // namespace AscendC
