// The two ways to rank 0: a Unix socket on its own machine, and a TCP port from others.
#pragma once

#include <functional>

#include "base/deadline.hpp"
#include "bootstrap/bootstrap_route.hpp"
#include "bootstrap/config.hpp"

namespace tutti {

/// For ranks that know only where rank 0 is, and so all call it. Rank 0 listens from now on, and
/// throws if its place is taken. `watch` throws to give up.
std::unique_ptr<BootstrapRoute> open_root_route(const BootstrapConfig& config,
                                                const std::string& interface, Deadline& deadline,
                                                const std::function<void()>& watch);

[[noreturn]] void fail_absent(const std::vector<int>& ranks, double timeout,
                              const std::string& hint);

}  // namespace tutti
