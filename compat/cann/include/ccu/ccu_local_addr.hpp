#pragma once

#include <ccu/ccu_address.hpp>

namespace AscendC {
namespace ccu {
namespace detail {
struct Local;
}

/// An address of this rank, and its token.
using LocalAddr = detail::AddressPair<detail::Local>;

}  // namespace ccu
}  // namespace AscendC
