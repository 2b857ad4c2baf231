#pragma once

#include <ccu/ccu_detail.hpp>

namespace AscendC {
namespace ccu {

/// 4096 bytes of scratch that peers cannot address. Constructing one from another makes an alias.
class CcuBuffer {
 public:
  static constexpr detail::Pool kPool = detail::Pool::buffers;

  CcuBuffer() : handle(detail::allocate(kPool, 1)) {}
  explicit CcuBuffer(detail::NoAllocTag /*unused*/) : handle(0) {}
  CcuBuffer(const CcuBuffer&) = default;
  CcuBuffer(CcuBuffer&&) = default;

  void operator=(CcuBuffer&& other) noexcept { handle = other.handle; }
  void operator=(const CcuBuffer&) = delete;

  CcuBufferHandle handle;
};

}  // namespace ccu
}  // namespace AscendC
