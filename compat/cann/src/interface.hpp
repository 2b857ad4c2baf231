#pragma once

#include <string>

namespace tutti::cann {

/// This host's address as HCCL_IF_IP, HCCL_SOCKET_IFNAME and HCCL_SOCKET_FAMILY choose it. Empty if
/// none is set, or no interface fits them.
std::string chosen_address();

}  // namespace tutti::cann
