#pragma once

#include "context/progress_pool.hpp"
#include "topology/topology.hpp"
#include "transport/channel.hpp"
#include "transport/shm/host.hpp"

namespace tutti {

class Endpoint;
class Network;
class Transfers;

/// One rank's ways to all the ranks of a communicator: shared memory within its host, and the
/// network, if there are other hosts.
class Fabric {
 public:
  struct Options {
    const Settings& settings;
    double timeout;
    size_t most_staging_bytes;
    bool oversubscribed;  ///< known from a parent, whose other ranks share the cores too
    /// Called every tick while others are awaited. It throws to give up.
    std::function<void()> watch;
    /// If set, every rank calls it first. What it throws fails those that have arrived.
    std::function<void(Rendezvous&)> prepare = {};
  };

  /// Returns once all ranks have got this far.
  Fabric(const BootstrapConfig& config, const Options& options);
  Fabric(const Fabric&) = delete;
  ~Fabric();
  /// This rank will get its communicator. See BootstrapConfig::is_all_or_none.
  void note_complete() { vetoes_on_leaving_ = false; }

  int rank() const { return peer_table_->rank; }
  int size() const { return static_cast<int>(channels_.size()); }
  const PeerTable& peer_table() const { return *peer_table_; }
  const Topology& topology() const { return *topology_; }
  Host& host() const { return *host_; }
  Channel& channel(int peer) const { return *channels_[peer]; }
  /// Both are null on one host. The transfers are the driver's.
  Network* network() const { return network_.get(); }
  Transfers* transfers() const { return transfers_.get(); }

  /// For a new communicator in which ranks[i] is rank i. Each name gives another. This fabric must
  /// outlive its set-up.
  BootstrapConfig config_for_child(std::span<const int> ranks, std::string_view name) const;

  /// Every rank's liveness now. Any thread may ask.
  std::vector<Liveness> check_liveness() const;
  /// Ends the communicator for all ranks. Any thread may call.
  void fail(const Error& error) const;

  /// The list with which `peer` waits in tutti_comm_subgroup; empty if it does not. Of another host
  /// this asks, and the answer comes with a later call. Any thread may ask.
  std::vector<int> subgroup_awaited_by(int peer) const;

  // For a shrink. They work after a failure, and after leaving.
  void cast(const Ballot& ballot) const;
  Ballots ballots() const;

  // For the driver.
  /// Sleeps until `awaited` signals, a transfer can go on, or the deadline. `last_look` runs once
  /// the peers can know that we sleep, and returns true to stay awake.
  void sleep(int awaited, Time deadline, const std::function<bool()>& last_look) const;
  /// Likewise, but it leaves the sleeping to a ProgressPool. If it returns true, Host::end_sleep()
  /// is due.
  bool park(int awaited, Time deadline, const std::function<bool()>& last_look, uint64_t doorbell,
            ProgressPool::Wait& wait) const;
  /// After a failure: afterwards no transport touches a user's buffer.
  void let_go() const;
  /// It also closes this rank's memory to the peers.
  void leave() const;

 private:
  void set_up(Rendezvous& rendezvous, const BootstrapConfig& config, const Options& options);

  bool vetoes_on_leaving_;
  std::unique_ptr<PeerTable> peer_table_;
  std::optional<Topology> topology_;
  std::shared_ptr<Context> context_ = Context::of_this_process();
  std::unique_ptr<Endpoint> endpoint_;  // null on one host
  std::unique_ptr<Host> host_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<Transfers> transfers_;
  std::vector<std::unique_ptr<Channel>> shm_channels_;
  std::vector<Channel*> channels_;
};

}  // namespace tutti
