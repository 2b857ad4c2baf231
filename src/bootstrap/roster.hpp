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
  bool is_subgroup = false;  ///< it lies within a larger job, or numbers the ranks otherwise
  std::vector<RankInfo> members = {};  ///< by rank
  /// With several hosts: where each rank listens, as this rank reaches it.
  std::vector<SocketAddress> addresses = {};
  IpAddress listen_on = {};
  IpAddress dial_from = {};

  int size() const { return static_cast<int>(hosts.by_rank().size()); }
  bool is_local(int other) const { return hosts.of(other) == hosts.of(rank); }
  /// For the end of an error. It is empty unless this is a subgroup.
  std::string name_global_ranks(int culprit) const {
    return is_subgroup ? tutti::name_global_ranks(members, rank, culprit) : "";
  }
  /// For a new communicator in which ranks[i] is rank i. Each name gives another.
  Ticket ticket_for(std::span<const int> ranks, std::string_view name) const;
};

/// Every rank calls. It finds out who shares a host, and if not all do, opens `listener`.
Roster draw_up_roster(Rendezvous& rendezvous, Doorstep& doorstep, const Ticket& ticket,
                      const Settings& settings, StreamListener& listener);

}  // namespace tutti
