#pragma once

#include <ccu/ccu_address.hpp>

namespace AscendC {
namespace ccu {
namespace detail {
struct Remote;
}

/// A peer's own virtual address, and that peer's token.
using RemoteAddr = detail::AddressPair<detail::Remote>;

}  // namespace ccu
}  // namespace AscendC
