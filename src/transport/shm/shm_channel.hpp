#pragma once

#include <memory>
#include <vector>

#include "transport/channel.hpp"
#include "transport/shm/host.hpp"

namespace tutti {

using Channels = std::vector<std::unique_ptr<Channel>>;

/// A channel to each rank of `host`, this one included. Every operation finishes at once.
Channels open_shm_channels(Host& host);

}  // namespace tutti
