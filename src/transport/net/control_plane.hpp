// What the ranks of a communicator tell each other beside their data: its first failure, who has
// gone, how far they have got, and their ballots.
//
// News travels over the links that are made at set-up. They form a tree of hosts, which is short,
// and a ring, which still holds together when a rank or a whole host has dropped out. While ranks
// are voting or looking for a fault, each also mends the ring past those who do not answer.
#pragma once

#include <list>

#include "transport/net/gossip.hpp"
#include "transport/net/link.hpp"
#include "transport/net/report.hpp"

namespace tutti {

/// It is used under the network's lock.
class ControlPlane {
 public:
  /// Those that `rank` calls at set-up.
  static std::vector<int> neighbours_of(const Hosts& hosts, int rank);
  /// How long a neighbour may take to answer, and how often all ranks may be asked for a report.
  static constexpr Clock::duration round_time(int size) {
    return std::chrono::milliseconds(std::max(50, 2 * size));
  }

  ControlPlane(Host& host, const Hosts& hosts, std::function<void(int peer)> dial);

  /// Calls the peer, if need be, and passes news over that link from now on.
  void make_neighbour(int peer);
  bool is_connected(int peer) const;
  void attach(int peer, bool dialled, std::unique_ptr<Wire> wire);

  bool advance();
  /// Whether advance() may get further.
  bool is_ready();
  /// When advance() is due, even if nothing arrives.
  Time next_due() const;
  /// It is due at every ConnectionManager::kBeat.
  void beat();

  void publish(const CallHeader& call_header, std::string_view refusal);
  /// Asks one peer for a new report, unless one is on its way or has just come.
  void ask(int peer);
  /// Has all ranks report, unless they were asked to after `since`, or only a moment ago. Says
  /// whether it did, and so whether advance() is due.
  bool call_roll(Time since);
  const PeerState& peer_state(int peer) const { return peers_[peer].state; }
  /// Asks likewise for the peer's SubgroupNotice, and returns the last answer unless that has
  /// lapsed.
  std::vector<int> ask_subgroup(int peer);
  void note_unreachable(int peer) { note(peer, Liveness::unreachable); }
  /// Its machine, or a firewall on the way, says that it listens no more.
  void note_refusal(int peer);
  /// How long the news of why a rank went may lag behind the sight of its closed connections.
  Clock::duration settling_time() const;

  void cast(const Ballot& ballot);
  /// Fills in the other hosts' ranks.
  void read_ballots(Ballots& ballots) const;

  /// Ends the communicator on all hosts, unless it has failed already. Then it spreads that
  /// failure.
  void fail(const Error& error);
  /// False if it has already.
  bool say_goodbye(Liveness way);
  size_t unconfirmed() const;

 private:
  struct Contact final : Link::Receiver {
    Contact(ControlPlane& owner, int rank) : control_plane(owner), peer(rank), told(rank) {}
    bool take(const Frame& frame, std::span<std::byte> payload) override;

    ControlPlane& control_plane;
    int peer;
    Link link;
    /// The peer would say goodbye on it. Its caller may leave before it knows that it got through.
    bool binding = false;
    std::optional<Time> neighbour_since;  ///< other links serve questions alone
    NewsRelay::Neighbour told;
  };

  struct Peer {
    PeerState state;
    Contact* called = nullptr;
    bool asked = false;
    std::optional<Time> refuses_since;
    Ballot ballot;
    bool knows_it_is_out = false;
    bool asked_for_subgroup = false;
    std::vector<int> subgroup;
    Time subgroup_lapses;
  };

  int size() const { return static_cast<int>(peers_.size()); }
  Contact& connect(int peer);
  bool has_ended(int peer) const;
  void tell(Topic topic, std::string_view text);
  bool wants_news(const Contact& contact) const;
  void relay(NewsRelay::Occasion occasion);
  void tell_of_departure(Contact& contact);
  void mend_ring();

  bool take_item(const NewsRelay::Item& item);
  std::string own_report() const;
  bool take_report(int peer, std::string_view bytes, Time time);
  void answer_roll_call();
  bool take_departure(const NewsRelay::Item& item);
  bool take_ballot(const NewsRelay::Item& item);
  bool take_subgroup(int peer, std::string_view bytes);
  bool note(int peer, Liveness way);

  Host& host_;
  const Hosts& hosts_;
  const int rank_;
  std::function<void(int)> dial_;
  std::vector<Peer> peers_;
  std::list<Contact> contacts_;
  NewsRelay relay_;
  Gossip gossip_;
  Time mends_ring_until_ = Time::min();

  CallHeader call_header_;
  std::string refusal_;
  Time last_roll_call_ = Time::min();
  bool reports_next_call_ = false;
  std::string failure_;  // once it has been spread
  RankSet left_out_;     // by the first ballot that put this rank out
  Liveness own_liveness_ = Liveness::present;
};

}  // namespace tutti
