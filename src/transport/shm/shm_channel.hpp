#pragma once

#include "transport/channel.hpp"
#include "transport/shm/host.hpp"

namespace tutti {

/// To a rank of `host`, which may be this one. Every operation on the window finishes at once.
std::unique_ptr<Channel> open_shm_channel(Host& host, int peer);

}  // namespace tutti
