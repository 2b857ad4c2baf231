#pragma once

#include <list>
#include <map>
#include <mutex>

#include "bootstrap/bootstrap_route.hpp"
#include "context/connection_manager.hpp"

namespace tutti {

/// The flows on which a communicator's ranks set up its children. A child so needs no listener of
/// its own, and no connection that its parent has already. Any thread may call.
class ChildFlows {
 public:
  /// Endpoint's purposes from this one on are for these flows. The other bits tell the child.
  static constexpr uint32_t kFirstPurpose = uint32_t{1} << 31;

  ChildFlows(Endpoint& endpoint, const PeerTable& peer_table)
      : endpoint_(endpoint), peer_table_(peer_table) {}

  /// Keeps a flow until this rank comes to make that child too.
  void keep(Endpoint::Arrival arrival);
  /// For the child that `config` describes, whose rank i is ranks[i] here.
  std::unique_ptr<BootstrapRoute> open_route(const BootstrapConfig& config,
                                             std::span<const int> ranks);

 private:
  class Route;

  Endpoint& endpoint_;
  const PeerTable& peer_table_;
  std::mutex mutex_;
  std::list<Endpoint::Arrival> kept_;
  std::multimap<uint32_t, std::function<void()>> wakers_;  // of the open routes, by purpose
};

}  // namespace tutti
