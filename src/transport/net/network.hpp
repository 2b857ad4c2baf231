#pragma once

#include <condition_variable>
#include <thread>

#include "transport/net/bulletin.hpp"
#include "transport/net/net_channel.hpp"
#include "transport/net/switchboard.hpp"

namespace tutti {

/// One rank's connections to the other hosts of a communicator, and the thread that makes and
/// serves them while the rank does other things. Any thread may call.
class Network {
 public:
  Network(Host& host, const Roster& roster, StreamListener listener,
          std::unique_ptr<WireMaker> wires);
  Network(const Network&) = delete;
  ~Network();

  /// Returns once the control links of set-up stand. `watch` is called meanwhile.
  void connect_neighbours(const std::function<void(int awaited)>& watch);

  Channel& channel(int peer) { return *channels_[peer]; }
  /// Serves the channels on this thread, which is quicker than waiting for the network's own.
  bool pump();
  /// Both ranks must ask for it. Null until it is connected; this rank's doorbell then rings.
  std::shared_ptr<Wire> take_transfer_wire(int peer);
  /// Closes all channels, in both directions. Afterwards they touch no user's buffer.
  void close_channels();

  /// Fills in the other hosts' ranks. One that has gone counts as present for a moment longer, so
  /// that the failure which made it go can arrive first.
  void roll_call(std::vector<Presence>& presence) const;
  void note_unreachable(int peer);
  /// Why the last call to the peer got nowhere; empty if it did.
  std::string trouble(int peer) const;

  void publish(const Posting& posting, std::string_view refusal);
  /// The driver is still at work on that collective.
  void attend();
  void ask(int peer);
  News news(int peer) const;
  std::vector<int> ask_subgroup(int peer);

  void cast(const Ballot& ballot);
  /// Fills in the other hosts' ranks.
  void read_ballots(Ballots& ballots);
  /// What has kept the network's thread from its work since this was last asked.
  std::optional<Error> take_fault();
  void announce(const RankSet& left_out);

  void fail(const Error& error);
  /// Then waits for the other machines to have what this rank has sent, as long as that advances:
  /// a container takes its network with it when it ends.
  void say_goodbye(Presence way);

 private:
  friend class NetChannel;

  void serve();

  // These need the lock.
  bool advance(std::span<const pollfd> lines, size_t switchboard_lines);
  void place(Switchboard::Connection connection);
  void dial(int peer, Purpose purpose);
  void rouse();
  Presence presence_of(int peer) const;

  Host& host_;
  const Roster& roster_;
  std::unique_ptr<WireMaker> wires_;
  Descriptor alarm_;

  mutable std::mutex mutex_;
  std::condition_variable moved_;
  Switchboard switchboard_;
  Bulletin bulletin_;
  std::vector<std::unique_ptr<NetChannel>> channels_;  // by rank; null for this host's
  std::vector<NetChannel*> connected_;
  std::list<ChannelServer> servers_;
  std::map<int, std::unique_ptr<Wire>>
      transfer_wires_;  // null once asked for, and again once taken
  std::vector<std::weak_ptr<Wire>> taken_wires_;
  bool roused_ = false;
  bool channels_closed_ = false;
  std::optional<Error> fault_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti
