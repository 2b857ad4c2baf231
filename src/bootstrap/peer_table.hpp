#pragma once

#include <span>

#include "base/hosts.hpp"
#include "bootstrap/local_bootstrap.hpp"
#include "bootstrap/rendezvous.hpp"

namespace tutti {

/// A process, and where it listens. Its id is the same in all of its communicators.
struct PeerAddress {
  JobKey id;
  SocketAddress socket;
  std::array<uint8_t, 6> padding = {};

  bool operator==(const PeerAddress&) const = default;
};

/// Who is in a communicator, and where.
struct PeerTable {
  int rank;
  JobKey session;  ///< new for each communicator
  std::string secret;
  Hosts hosts;
  bool is_subgroup = false;  ///< it lies within a larger job, or numbers the ranks otherwise
  std::vector<RankInfo> members = {};  ///< by rank
  /// With several hosts: where each rank listens, as this rank reaches it.
  std::vector<PeerAddress> addresses = {};
  IpAddress listen_on = {};
  IpAddress dial_from = {};
  Encryption encryption = Encryption::between_machines;

  int size() const { return static_cast<int>(hosts.by_rank().size()); }
  bool is_local(int other) const { return hosts.of(other) == hosts.of(rank); }
  /// How many lower ranks are threads of this rank's process.
  int place_in_process() const;
  /// For the end of an error. It is empty unless this is a subgroup.
  std::string name_global_ranks(int culprit) const {
    return is_subgroup ? tutti::name_global_ranks(members, rank, culprit) : "";
  }
  /// For a new communicator in which ranks[i] is rank i. Each name gives another.
  BootstrapConfig config_for(std::span<const int> ranks, std::string_view name) const;
};

/// Every rank calls. It finds out who shares a host, and if not all do, it calls `listen`.
PeerTable exchange_peer_table(Rendezvous& rendezvous, LocalBootstrap& local_bootstrap,
                              const BootstrapConfig& config, const Settings& settings,
                              const std::function<PeerAddress(const PeerTable&)>& listen);

}  // namespace tutti
