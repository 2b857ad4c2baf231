#pragma once

#include <ccu/ccu_detail.hpp>

namespace AscendC {
namespace ccu {

/// 16 flag bits. Constructing one from another makes an alias.
class Event {
 public:
  static constexpr detail::Pool kPool = detail::Pool::events;

  Event() : handle(detail::allocate(kPool, 1)) {}
  explicit Event(CcuEventHandle reserved, uint32_t index = 0)
      : handle(detail::bind(kPool, reserved, index, 1)) {}
  explicit Event(detail::Existing existing) : handle(existing.handle) {}
  Event(const Event&) = default;
  Event(Event&&) = default;

  void operator=(Event&& other) noexcept { handle = other.handle; }
  void operator=(const Event&) = delete;

  uint64_t handle;
};

}  // namespace ccu
}  // namespace AscendC
