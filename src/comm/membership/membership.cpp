#include "comm/membership/membership.hpp"

namespace tutti {
namespace {

// In seconds. It is short beside any sensible timeout, so ranks need not pass the same one.
constexpr double kRepeatBallotAfter = 0.25;
// Every rank hears every ballot, so in a job of more ranks than this each repeats less often.
constexpr double kRanksThatRepeatOften = 32;
// In seconds. Ranks that are out may yet say that they know it, or a neighbour that they have died.
constexpr double kMajorityWithin = 2;

Proposal proposal_of(const Ballot& ballot) { return {ballot.out, ballot.attempt}; }

}  // namespace

Membership::Membership(int rank, const Hosts& hosts, const RankSet& excluded, double timeout,
                       std::vector<RankSet> electorates)
    : rank_(rank),
      size_(static_cast<int>(hosts.by_rank().size())),
      hosts_(hosts),
      timeout_(timeout),
      excluded_(excluded),
      mine_{.stage = Stage::proposed, .out = excluded},
      electorates_(std::move(electorates)),
      silences_(size_) {}

std::vector<int> Membership::listed(const RankSet& ranks) const {
  std::vector<int> list;
  for (int rank = 0; rank < size_; ++rank) {
    if (ranks[rank]) list.push_back(rank);
  }
  return list;
}

std::pair<int, double> Membership::quietest() const {
  std::pair longest(-1, 0.0);
  for (int rank = 0; rank < size_; ++rank) {
    const double seconds = silences_[rank].seconds();
    if (!mine_.out[rank] && seconds > longest.second) longest = {rank, seconds};
  }
  return longest;
}

void Membership::change(Stage stage) {
  mine_.stage = stage;
  cast_by_ = Time::min();
  unanimous_ = false;
}

std::optional<Ballot> Membership::take_ballot(Time time) {
  if (time < cast_by_) return std::nullopt;
  const double pause = kRepeatBallotAfter * std::max(1.0, size_ / kRanksThatRepeatOften);
  cast_by_ = after(std::min(pause, timeout_ / 8), time);
  ++mine_.number;
  return mine_;
}

void Membership::count(const Ballots& ballots, Time time) {
  if (mine_.stage >= Stage::committed) return;
  check_included(ballots);
  if (follow_commit(ballots)) return;

  const Ballot next = merge(ballots, time);
  // Before it is cast, so that a rank which is cut off puts nobody out when the network heals.
  unanimous_ = false;
  if (!has_majority(next, time)) return;
  const bool is_new = proposal_of(next) != proposal();
  mine_ = next;
  if (is_new) return change(Stage::proposed);
  if (cast_by_ == Time::min()) return;  // the others must be able to see our ballot first
  unanimous_ = mine_.stage == Stage::proposed && all_members_reached(Stage::proposed, ballots);
  if (mine_.stage == Stage::built && all_members_reached(Stage::built, ballots)) {
    change(Stage::committed);
  }
}

void Membership::check_included(const Ballots& ballots) {
  const auto against =
      std::ranges::find_if(ballots.latest, [&](const Ballot& theirs) { return theirs.out[rank_]; });
  if (against == ballots.latest.end() && !ballots.left_out[rank_]) return;
  // Our last ballot passes that on to others who are out with us.
  mine_.out = ballots.left_out[rank_] ? ballots.left_out : against->out;
  mine_.gone.reset();
  throw Error(TUTTI_ERROR_EXCLUDED,
              fmt::format("the other ranks have gone on without rank {}: they excluded it, or it "
                          "was silent for too long. End this process, or if it was only slow, "
                          "give the shrink a longer timeout.",
                          rank_),
              rank_);
}

// The word of a rank that is out does not count: the members may have built another proposal by
// now.
bool Membership::follow_commit(const Ballots& ballots) {
  for (const int rank : members()) {
    const Ballot& theirs = ballots.latest[rank];
    if (theirs.stage != Stage::committed || proposal_of(theirs) != held_) continue;
    mine_.out = theirs.out;
    mine_.gone = theirs.gone;
    mine_.attempt = theirs.attempt;
    change(Stage::committed);
    return true;
  }
  return false;
}

Ballot Membership::merge(const Ballots& ballots, Time time) {
  Ballot next = mine_;
  for (int rank = 0; rank < size_; ++rank) {
    if (rank == rank_) continue;
    const Ballot& theirs = ballots.latest[rank];
    next.out |= theirs.out;
    next.gone |= theirs.gone & theirs.out;
    const bool has_committed = theirs.stage == Stage::committed;
    if (theirs.stage == Stage::withdrawn || (ballots.ended[rank] && !has_committed)) {
      next.out[rank] = next.gone[rank] = true;
    }
    if ((ballots.cut_off[rank] && !has_committed) ||
        silences_[rank].seconds_at(theirs.number, time) >= timeout_) {
      next.out[rank] = true;
    }
  }
  for (int rank = 0; rank < size_; ++rank) {
    // One that has built a communicator may have returned it just before it heard.
    if (next.out[rank] && ballots.conceded[rank] && ballots.latest[rank].stage < Stage::built) {
      next.gone[rank] = true;
    }
  }
  if (next.out != mine_.out) next.attempt = 0;
  for (const Ballot& theirs : ballots.latest) {
    if (theirs.out == next.out) next.attempt = std::max(next.attempt, theirs.attempt);
  }
  return next;
}

// A rank that shares memory with a member will see that it is out, so it is on our side.
std::optional<Error> Membership::lack_of_majority(const Ballot& next, const RankSet& among) const {
  std::vector<bool> answers(hosts_.count());
  for (const int member : listed(~next.out)) answers[hosts_.of(member)] = true;
  const std::vector<int> living = listed(among & ~next.gone);
  std::vector<int> beyond;
  for (const int rank : living) {
    if (!answers[hosts_.of(rank)]) beyond.push_back(rank);
  }
  const size_t here = living.size() - beyond.size();
  if (beyond.empty() || here > beyond.size() || (here == beyond.size() && beyond[0] != living[0])) {
    return std::nullopt;
  }
  return Error(
      TUTTI_ERROR_EXCLUDED,
      fmt::format("rank {} is cut off from {}, which may be going on without it: its side "
                  "has only {} of the {} ranks that are not known to have ended. Check "
                  "the network. Where such ranks are sure to be gone for good, shrink with "
                  "TUTTI_SHRINK_WITHOUT_MAJORITY (in Python, without_majority=True).",
                  rank_, name_ranks(beyond), here, living.size()),
      rank_);
}

bool Membership::has_majority(const Ballot& next, Time time) {
  for (const RankSet& electorate : electorates_) {
    const std::optional<Error> lack = lack_of_majority(next, electorate);
    if (!lack) continue;
    const bool has_waited = std::ranges::any_of(listed(next.out & ~mine_.out), [&](int rank) {
      return silences_[rank].seconds() >= timeout_;
    });
    if (has_waited || minority_.seconds_at(0, time) >= std::min(timeout_, kMajorityWithin)) {
      throw Error(*lack);
    }
    return false;
  }
  minority_.stop();
  return true;
}

bool Membership::all_members_reached(Stage stage, const Ballots& ballots) const {
  return std::ranges::all_of(members(), [&](int rank) {
    const Ballot& theirs = ballots.latest[rank];
    return rank == rank_ || (theirs.stage >= stage && proposal_of(theirs) == proposal());
  });
}

void Membership::note_built(const Proposal& built) {
  held_ = built;
  if (!electorates_.empty() && electorates_.back() != ~built.out)
    electorates_.push_back(~built.out);
  if (built == proposal()) change(Stage::built);
}

void Membership::note_failure(const Proposal& failed) {
  if (failed != proposal()) return;
  ++mine_.attempt;
  change(Stage::proposed);
}

void Membership::withdraw() {
  mine_.out[rank_] = mine_.gone[rank_] = true;
  change(Stage::withdrawn);
}

}  // namespace tutti
