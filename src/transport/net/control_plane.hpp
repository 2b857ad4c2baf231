// What the ranks of a communicator tell each other beside their data: its first failure, who has
// gone, and on request how far they have got.
//
// News is passed on along every control link. Those made at set-up form a binary tree, which is
// short, and a ring, which still holds together when a rank or a whole host has dropped out.
#pragma once

#include <list>

#include "base/digest.hpp"
#include "transport/net/gossip.hpp"
#include "transport/net/link.hpp"

namespace tutti {

/// A collective's header, for ranks that cannot see it.
struct CallHeader {
  uint64_t sequence = 0;
  uint64_t signature = 0;
  uint64_t count = 0;
  CallDigests digests{};

  bool operator==(const CallHeader&) const = default;
};

struct Report {
  uint64_t finished = 0;
  std::vector<CallWords> last_calls;  ///< the notable ones
  CallHeader call_header;             ///< of the last collective that it began
  bool attending = false;             ///< its driver has looked at that one just now
  std::string refusal;                ///< that one's reason, if it was refused
};

/// What is known of a rank on another host.
struct PeerState {
  Liveness liveness = Liveness::present;
  Time since;  ///< when it was first missed
  std::optional<Report> report;
  Time reported;
};

/// It is used under the network's lock.
class ControlPlane {
 public:
  ControlPlane(Host& host, const Hosts& hosts, std::function<void(int peer)> dial);

  /// Those that this rank calls at set-up.
  std::vector<int> neighbours() const { return neighbours_of(host_.rank()); }
  void connect(int peer);
  bool is_connected(int peer) const;
  void attach(int peer, bool dialled, std::unique_ptr<Wire> wire);

  bool advance();
  /// Whether advance() may get further.
  bool is_ready();
  /// It is due at every ConnectionManager::kBeat.
  void gossip();

  void publish(const CallHeader& call_header, std::string_view refusal);
  void attend() { attended_ = now(); }
  /// Asks for a new report, unless one is on its way.
  void ask(int peer);
  const PeerState& peer_state(int peer) const { return peers_[peer].peer_state; }
  /// Asks likewise for the peer's SubgroupNotice, and returns the last answer unless that has
  /// lapsed.
  std::vector<int> ask_subgroup(int peer);
  void note_unreachable(int peer) { note(peer, Liveness::unreachable); }
  /// Its machine says that it listens no more.
  void note_refusal(int peer);

  /// Goes straight to every rank on another host, since any that would pass it on may be stopped.
  void cast(const Ballot& ballot);
  void read_ballots(Ballots& ballots) const;
  void announce(const RankSet& left_out);

  /// Ends the communicator on all hosts, unless it has failed already. Then it spreads that
  /// failure.
  void fail(const Error& error);
  /// False if it has already.
  bool say_goodbye(Liveness way);
  size_t unconfirmed() const;

 private:
  struct Contact final : Link::Receiver {
    Contact(ControlPlane& owner, int rank) : control_plane(owner), peer(rank) {}
    bool take(const Frame& frame, std::span<std::byte> payload) override;

    ControlPlane& control_plane;
    int peer;
    Link link;
    /// The peer would say goodbye on it. Its caller may leave before it knows that it got through.
    bool binding = false;
    bool gossips = false;
    uint64_t told = 0;
    /// Gossip sent since the peer's last. A stopped peer's socket must not fill up.
    int unanswered = 0;
  };

  struct Peer {
    PeerState peer_state;
    Contact* called = nullptr;
    bool asked = false;
    bool refuses = false;
    Ballot ballot;
    bool asked_for_subgroup = false;
    std::vector<int> subgroup;
    Time subgroup_lapses;
  };

  std::vector<int> neighbours_of(int rank) const;
  std::string own_report() const;
  bool take_report(int peer, std::string_view payload);
  bool take_departure(const Frame& frame, std::string_view payload);
  bool take_ballot(int peer, std::string_view payload);
  bool take_subgroup(int peer, std::string_view payload);
  bool note(int peer, Liveness way);
  void spread(const Frame& frame, const std::string& payload);

  Host& host_;
  const Hosts& hosts_;
  std::function<void(int)> dial_;
  std::vector<Peer> peers_;
  std::list<Contact> contacts_;
  Gossip gossip_;
  Report own_;
  Time attended_;
  std::string failure_;  // once it has been spread
  std::string ballot_;
  RankSet left_out_;
  Liveness own_liveness_ = Liveness::present;
};

}  // namespace tutti
