// What the algorithms that span hosts share: where the ranks are, and the tree over the hosts.
#pragma once

#include "algorithms/blocks.hpp"
#include "base/hosts.hpp"
#include "base/tree.hpp"

namespace tutti {

/// A rank, and a number that goes with it: its host's, say, or its place in a buffer.
struct Numbered {
  int number;
  int rank;
};

using Visit = std::function<void(Value number, Value rank)>;

/// Records `visit` for each in turn. Evenly spaced ones become a loop, which keeps the programs of
/// large jobs short.
void for_each(Builder& p, const std::vector<Numbered>& ranks, const Visit& visit);

/// How many ranks it has.
int largest_host(const Hosts& hosts);

/// One node of the tree, as a host below it takes part in it.
struct Level {
  HostRange ours;
  HostRange theirs;
  int partner;                 ///< the host that tells us what the other side has
  std::vector<int> listeners;  ///< the hosts that we tell: one, but for an odd number none or two

  bool is_left() const { return ours.first < theirs.first; }
};

/// The hosts, as the rank that is being recorded sees them.
class Placement {
 public:
  explicit Placement(Builder& p);

  const Hosts& hosts() const { return hosts_; }
  int host() const { return host_; }
  /// The ranks of this host, this one among them.
  const std::vector<int>& neighbours() const { return hosts_.ranks(host_); }
  int index() const { return hosts_.local_index(p_.rank()); }
  bool alone() const { return neighbours().size() == 1; }
  /// The first rank of this host.
  int leader() const { return neighbours().front(); }

  /// The rank of `host` that deals with the other hosts' ranks of local index `index`.
  int counterpart(int host, int index) const;
  /// That of each other host, numbered by host and starting with the next.
  std::vector<Numbered> counterparts(int index) const;
  /// The other hosts' ranks whose counterpart is the neighbour `rank`, numbered by host.
  std::vector<Numbered> served_by(int rank) const;
  Value root_host() const;

  /// From this host's leaf up.
  std::vector<Level> levels() const;
  /// For a leader: tells and hears the other side of `level`, and waits for both.
  void exchange(const Level& level, const Place& told, Value told_bytes, const Place& heard,
                Value heard_bytes) const;
  /// No rank passes it before all have reached it. It takes `counter` from 0 to 1.
  void barrier(unsigned counter) const;

 private:
  Builder& p_;
  Hosts hosts_;
  int host_;
};

}  // namespace tutti
