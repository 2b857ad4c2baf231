// What a rank knows before it has met anyone.
#pragma once

#include <tutti/tutti.h>

#include "base/address.hpp"
#include "base/settings.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// Where other machines find rank 0.
struct Venue {
  std::string name = {};  ///< to resolve, if there are no addresses
  std::vector<IpAddress> addresses = {};
  uint16_t port = 0;  ///< 0: one of those that the job's key gives
  IpAddress listen_on = {};

  /// From "host", "host:port" or "[host]:port".
  static Venue parse(const std::string& text);
  bool is_known() const { return !name.empty() || !addresses.empty(); }
};

struct Ticket {
  enum class Machines { one, several, unknown };

  JobKey key;
  int rank;
  int size;
  Machines machines = Machines::one;
  Venue venue = {};
  std::string secret = {};
  /// Only ranks with the same label as rank 0 reach it without the network.
  std::string label = {};
  /// Set-up's watch goes on while other ranks may be through already.
  bool watched_to_the_end = false;
};

/// It holds a new key, a secret, and this host's addresses.
tutti_unique_id make_unique_id(const Settings& settings);
tutti_unique_id make_unique_id(std::string_view name);

/// From the options' id, or else from the launcher.
Ticket ticket_for(const tutti_comm_options& options, const Settings& settings);

}  // namespace tutti
