#pragma once

#include <span>

#include "base/hosts.hpp"
#include "bootstrap/meeting.hpp"
#include "bootstrap/rendezvous.hpp"

namespace tutti {

/// Who is in a communicator, and where.
struct Roster {
  int rank;
  JobKey session;  ///< new for each communicator
  std::string secret;
  Hosts hosts;
  /// With several hosts: where each rank listens, as this rank reaches it.
  std::vector<SocketAddress> addresses = {};
  IpAddress listen_on = {};
  IpAddress dial_from = {};

  int size() const { return static_cast<int>(hosts.by_rank().size()); }
  bool is_local(int other) const { return hosts.of(other) == hosts.of(rank); }
  /// For a new communicator in which ranks[i] is rank i. Each name gives another.
  Ticket ticket_for(std::span<const int> ranks, std::string_view name) const;
};

/// Every rank calls. It finds out who shares a host, and if not all do, opens `listener`.
Roster draw_up_roster(Rendezvous& rendezvous, Doorstep& doorstep, const Ticket& ticket,
                      const Settings& settings, StreamListener& listener);

}  // namespace tutti
