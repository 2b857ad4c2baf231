// What a rank knows before it has met anyone.
#pragma once

#include <tutti/tutti.h>

#include <memory>

#include "base/address.hpp"
#include "base/settings.hpp"
#include "bootstrap/key_file.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/rank_info.hpp"

namespace tutti {

class BootstrapRoute;
struct PeerTable;

/// Where other machines find rank 0.
struct RootAddress {
  std::string name = {};  ///< to resolve
  std::vector<IpAddress> addresses = {};
  uint16_t port = 0;  ///< 0: one of those that the job's key gives
  IpAddress listen_on = {};

  /// From "host", "host:port" or "[host]:port".
  static RootAddress parse(const std::string& text);
  /// From a host's name or address alone.
  static RootAddress at(const std::string& host);
  bool is_known() const { return !name.empty() || !addresses.empty(); }
  /// No other machine can reach it.
  bool is_this_machine() const { return !is_known() || listen_on.is_loopback(); }
};

struct BootstrapConfig {
  enum class Machines { one, several, unknown };

  JobKey key;
  int rank;
  int size;
  Machines machines = Machines::one;
  RootAddress root_address = {};
  std::string secret = {};
  /// Set if there is no secret. It gives one to connections over the network.
  std::optional<KeyFile> key_file = {};
  Encryption encryption = Encryption::between_machines;
  /// Only ranks with the same label as rank 0 reach it without the network.
  std::string label = {};
  /// Set-up's watch goes on while other ranks may be through already.
  bool watched_to_the_end = false;
  /// A rank whose set-up fails goes on in its parent. So those for whom it has just succeeded must
  /// not go on without that rank, as a second job.
  bool is_all_or_none = false;
  /// Without a secret, only the user tells this job from another user's of the same name.
  bool admits_other_users = false;
  Origin origin = {};
  std::function<void()> check_launcher = {};  ///< as a LaunchInfo's
  /// By rank, if this is a group within a larger job. Otherwise it is empty.
  std::vector<RankInfo> members = {};
  int global_rank = rank;

  // A child communicator takes these over from its parent.
  /// The hosts and addresses of its ranks, in its own numbering.
  std::shared_ptr<const PeerTable> inherited = {};
  /// Lines on the parent's connections. If it is empty, the ranks meet at `root_address`.
  std::function<std::unique_ptr<BootstrapRoute>()> open_route = {};
};

/// It holds a new key, a secret, and this host's addresses.
tutti_unique_id make_unique_id(const Settings& settings);
tutti_unique_id make_unique_id(std::string_view name);

/// From the options' id, or else from the launcher.
BootstrapConfig config_for(const tutti_comm_options& options, const Settings& settings);
/// For an Admission, whose ranks know neither their numbers nor the size. It needs an id.
BootstrapConfig config_for_admission(tutti_comm_options options, const Settings& settings);

}  // namespace tutti
