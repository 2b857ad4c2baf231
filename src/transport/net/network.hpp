#pragma once

#include <condition_variable>

#include "transport/net/child_flows.hpp"
#include "transport/net/control_plane.hpp"
#include "transport/net/net_channel.hpp"
#include "transport/wire_makers.hpp"

namespace tutti {

/// One rank's flows to the other hosts of a communicator. The process's network thread serves
/// them while the rank does other things. Any thread may call.
class Network final : Endpoint::Client, NetChannel::Owner {
 public:
  Network(Host& host, const PeerTable& peer_table, Endpoint& endpoint,
          std::unique_ptr<WireMaker> wires);
  Network(const Network&) = delete;
  ~Network();

  /// Returns once the control links of set-up stand. `watch` is called meanwhile.
  void connect_neighbours(const std::function<void(int awaited)>& watch);

  ChildFlows& child_flows() { return child_flows_; }
  Channel& channel(int peer) { return *channels_[peer]; }
  /// Serves the channels on this thread, which is quicker than waiting for the network's own.
  bool pump();
  /// Both ranks must ask for it. Null until it is connected; this rank is then woken.
  std::shared_ptr<Wire> take_transfer_wire(int peer);
  /// Closes all channels, in both directions. Afterwards they touch no user's buffer.
  void close_channels();

  /// Fills in the other hosts' ranks. One that has gone counts as present for a moment longer, so
  /// that the failure which made it go can arrive first.
  void check_liveness(std::vector<Liveness>& liveness) const;
  void note_unreachable(int peer);
  /// Why the last call to the peer got nowhere; empty if it did.
  std::string trouble(int peer) const;

  void publish(const CallHeader& call_header, std::string_view refusal);
  void ask(int peer);
  void call_roll(Time since);
  PeerState peer_state(int peer) const;
  std::vector<PeerState> peer_states() const;
  std::vector<int> ask_subgroup(int peer);

  void cast(const Ballot& ballot);
  /// Fills in the other hosts' ranks.
  void read_ballots(Ballots& ballots);
  /// What has kept the network thread from its work since this was last asked.
  std::optional<Error> take_fault();

  void fail(const Error& error);
  /// Then waits for the other machines to have what this rank has sent, as long as that advances:
  /// a container takes its network with it when it ends.
  void say_goodbye(Liveness way);

 private:
  enum class Purpose : uint32_t {
    control,    ///< failures, departures and reports
    channel,    ///< the caller's one-sided operations
    transfers,  ///< both ends' collectives; the lower rank calls
  };

  Time serve() override;
  void beat() override;
  void fail_here(const Error& error) override;

  // These need the lock.
  void connect_channel(int peer) override { dial(peer, Purpose::channel); }
  void schedule() override { endpoint_.schedule(); }
  void note_channel_closed(int peer) override { control_plane_.note_unreachable(peer); }
  bool has_left(int peer) const override;
  void advance();
  void place(Endpoint::Arrival arrival);
  void dial(int peer, Purpose purpose);
  void note_fault(Error error);
  Liveness liveness_of(int peer) const;

  Host& host_;
  const PeerTable& peer_table_;
  Endpoint& endpoint_;
  std::unique_ptr<WireMaker> wires_;
  ChildFlows child_flows_{endpoint_, peer_table_};

  mutable std::mutex mutex_;
  std::condition_variable moved_;
  ControlPlane control_plane_;
  std::vector<std::unique_ptr<NetChannel>> channels_;  // by rank; null for this host's
  std::vector<NetChannel*> connected_;
  std::list<ChannelServer> servers_;
  std::map<int, std::unique_ptr<Wire>>
      transfer_wires_;  // null once asked for, and again once taken
  std::vector<std::weak_ptr<Wire>> taken_wires_;
  bool channels_closed_ = false;
  std::optional<Error> fault_;
  bool tries_again_ = false;  // at the next beat
};

}  // namespace tutti
