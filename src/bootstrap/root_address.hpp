// The two ways to rank 0: a Unix socket on its own machine, and a TCP port from others.
#pragma once

#include <functional>

#include "bootstrap/config.hpp"
#include "bootstrap/handshake.hpp"

namespace tutti {

Credentials credentials_of(const BootstrapConfig& config);

/// When the network comes into play. A job that may be on one machine first gets time to prove so.
Time network_from(const BootstrapConfig& config, Time start);

/// Rank 0's. They throw if the place is taken. `watch` throws to give up.
std::vector<StreamListener> listen_nearby(const BootstrapConfig& config, Deadline& deadline,
                                          const std::function<void()>& watch);
StreamListener listen_on_network(const BootstrapConfig& config, const std::string& interface);

/// Tries all ways at once, again and again, and returns the first that passes the handshake.
StreamSocket reach_rank_zero(const BootstrapConfig& config, double timeout, Deadline& deadline,
                             const std::function<void()>& watch);

/// When set-up looks at its deadline and its watch again.
inline Time next_tick(const Deadline& deadline) {
  return std::min(deadline.next_look(), now() + kTick);
}

[[noreturn]] void fail_absent(const std::vector<int>& ranks, double timeout,
                              const std::string& hint);

}  // namespace tutti
