#pragma once

#include <array>

#include "support/ranks.hpp"

namespace tutti::test {

/// A job with a rank for each entry, on the host of that number.
inline Job on_hosts(const std::vector<int>& hosts) {
  return {.size = static_cast<int>(hosts.size()), .prepare = [=](tutti_comm_options& options) {
            static constexpr std::array kLabels = {"a", "b", "c", "d", "e", "f"};
            options.host = kLabels.at(hosts[options.rank]);
          }};
}

}  // namespace tutti::test
