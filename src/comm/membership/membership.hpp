// How the survivors of a failure agree on who is left. There is no leader, whose death would need
// an agreement of its own: each rank casts ballots, and reads everyone's.
//
// A ballot holds a proposal: the ranks that are out, and an attempt. A rank is out once anyone says
// so, so all proposals grow towards the same one. When all members make the same, they build its
// communicator. When all have built it, or one has committed, they commit.
//
// Ranks that stay in touch cannot commit different ones: a rank that commits never proposes again,
// and nothing is built until all members have proposed it. So a later communicator lacks everyone
// who committed an earlier one, and the earlier one cannot work. Groups that have lost touch cannot
// both go on: on one host one sees the other's ballot, and between hosts only one has a majority.
//
// A rank that is out still counts for the other side, unless it is *gone*: it has said so itself,
// or a rank of its host has seen it end. A closed connection proves nothing, and nor does a
// listing.
#pragma once

#include <optional>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/hosts.hpp"
#include "transport/ballot.hpp"

namespace tutti {

struct Proposal {
  RankSet out;
  uint32_t attempt;

  bool operator==(const Proposal&) const = default;
};

/// One rank's side of the agreement. It only reckons: its owner carries the ballots.
class Membership {
 public:
  using Stage = Ballot::Stage;

  /// A rank is put out after `timeout` seconds without a new ballot. Going on takes a majority of
  /// each of the `electorates`; with none, any rank may.
  Membership(int rank, const Hosts& hosts, const RankSet& excluded, double timeout,
             std::vector<RankSet> electorates);

  /// This rank's ballot, if it has changed since it was last taken, or is due to be repeated.
  std::optional<Ballot> take_ballot(Time time);
  /// Throws TUTTI_ERROR_EXCLUDED if this rank may not go on. Cast what it changes before acting.
  void count(const Ballots& ballots, Time time);

  Stage stage() const { return mine_.stage; }
  Proposal proposal() const { return {mine_.out, mine_.attempt}; }
  std::vector<int> members() const { return listed(~mine_.out); }
  /// Those that are out for no reason but their silence.
  std::vector<int> silent(const Ballots& ballots) const {
    return listed(mine_.out & ~mine_.gone & ~excluded_ & ~ballots.cut_off);
  }
  /// The member whose ballot has been awaited for longest, and for how many seconds; or -1.
  std::pair<int, double> quietest() const;
  /// At the last count, which changed nothing, all members were making this proposal.
  bool is_unanimous() const { return unanimous_; }

  /// This rank starts to build the proposal's communicator, and gives up any that it holds.
  void begin_building() { held_.reset(); }
  /// Each is about the proposal with which building began, which may have been overtaken.
  void note_built(const Proposal& built);
  void note_failure(const Proposal& failed);
  void withdraw();

 private:
  std::vector<int> listed(const RankSet& ranks) const;
  void check_included(const Ballots& ballots);
  bool follow_commit(const Ballots& ballots);
  Ballot merge(const Ballots& ballots, Time time);
  std::optional<Error> lack_of_majority(const Ballot& next, const RankSet& among) const;
  bool has_majority(const Ballot& next, Time time);
  bool all_members_reached(Stage stage, const Ballots& ballots) const;
  void change(Stage stage);

  int rank_;
  int size_;
  const Hosts& hosts_;
  double timeout_;
  RankSet excluded_;
  Ballot mine_;
  /// The communicators that a rank may go on with: those given, and those that this rank has built.
  std::vector<RankSet> electorates_;
  StallClock minority_;
  std::optional<Proposal> held_;
  std::vector<StallClock> silences_;  // by rank
  Time cast_by_ = Time::min();
  bool unanimous_ = false;
};

}  // namespace tutti
