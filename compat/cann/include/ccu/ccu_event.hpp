#pragma once

#include <ccu/ccu_detail.hpp>

namespace AscendC {
namespace ccu {

/// 16 flag bits. Constructing one from another makes an alias.
class Event : public detail::Copied {
 public:
  static constexpr detail::Pool kPool = detail::Pool::events;

  Event() : handle(detail::allocate(kPool, 1)) {}
  explicit Event(CcuEventHandle reserved, uint32_t index = 0)
      : handle(detail::bind(kPool, reserved, index, 1)) {}
  explicit Event(detail::NoAllocTag /*unused*/) : handle(0) {}
  Event(const Event& other, detail::Site site = {}) noexcept : Copied{site}, handle(other.handle) {}
  Event(Event&& other, detail::Site site = {}) noexcept : Copied{site}, handle(other.handle) {}

  void operator=(Event&& other) noexcept { handle = other.handle; }
  void operator=(const Event&) = delete;

  CcuEventHandle handle;
};

}  // namespace ccu
}  // namespace AscendC
