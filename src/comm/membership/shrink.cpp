#include "comm/membership/shrink.hpp"

#include <cmath>
#include <thread>

#include "base/arena.hpp"
#include "comm/membership/membership.hpp"
#include "transport/net/network.hpp"

namespace tutti {
namespace {

constexpr double kShrinkTimeoutIfInfinite = 600;
// Building fails while all members live only if the network or a limit is at fault.
constexpr uint32_t kMostBuildAttempts = 3;
// The doorbell is the driver's, so ballots are polled, ever more slowly while nothing changes.
constexpr std::chrono::microseconds kFirstBallotPause{50};
constexpr std::chrono::microseconds kLongestBallotPause{5000};
// A look costs more in a large job, and news takes longer anyway.
constexpr std::chrono::microseconds kBallotPauseForEachRank{100};

std::vector<RankSet> electorates_of(Communicator& parent) {
  std::vector<RankSet> all = parent.grow_doubts().rival_parents(parent.collectives_succeeded());
  all.insert(all.begin(), ~RankSet());
  return all;
}

class Shrink {
 public:
  using Stage = Ballot::Stage;

  Shrink(const std::shared_ptr<Communicator>& parent, const RankSet& excluded, double timeout,
         bool needs_majority)
      : parent_(parent),
        fabric_(parent->fabric()),
        timeout_(timeout),
        doubts_goodbyes_(parent->grow_doubts().may_have_grown(parent->collectives_succeeded())),
        membership_(parent->rank(), parent->hosts(), excluded, timeout,
                    needs_majority ? electorates_of(*parent) : std::vector<RankSet>()) {}

  std::shared_ptr<Communicator> run() {
    const std::optional<Error> earlier_fault = take_network_fault();  // it may be long over
    try {
      agree();
    } catch (...) {
      recorder_state().shrink.store({});
      withdraw();
      explain_exclusion(current_error(), earlier_fault);
      throw;
    }
    recorder_state().shrink.store({});
    conclude();
    return child_;
  }

  void withdraw() {
    membership_.withdraw();
    cast();
  }

 private:
  bool cast() {
    const std::optional<Ballot> ballot = membership_.take_ballot(now());
    if (ballot) fabric_.cast(*ballot);
    return ballot.has_value();
  }

  RecorderState& recorder_state() const {
    return fabric_.host().window(fabric_.rank()).recorder_state;
  }

  void show_wait() const {
    const auto [awaited, seconds] = membership_.quietest();
    recorder_state().shrink.store({.since = nanoseconds_of(began_),
                                   .moved = nanoseconds_of(after(-seconds, now())),
                                   .awaited = static_cast<int16_t>(awaited),
                                   .kind = PendingCall::Kind::shrink});
  }

  std::optional<Error> take_network_fault() const {
    return fabric_.network() != nullptr ? fabric_.network()->take_fault() : std::nullopt;
  }

  // Peers take a rank that had to drop their connections for dead.
  void explain_exclusion(const Error& error, const std::optional<Error>& earlier_fault) const {
    if (error.status() != TUTTI_ERROR_EXCLUDED) return;
    std::optional<Error> fault = take_network_fault();
    if (!fault) fault = earlier_fault;
    if (!fault) return;
    throw Error(error.status(),
                fmt::format("{} Before that, its network failed: {}", error.what(), fault->what()),
                error.culprit());
  }

  Ballots ballots() const {
    Ballots all = fabric_.ballots();
    for (int rank = 0; doubts_goodbyes_ && rank < fabric_.size(); ++rank) {
      if (fabric_.host().has(rank) || !all.ended[rank]) continue;
      all.ended[rank] = false;
      all.cut_off[rank] = true;
    }
    return all;
  }

  void look() {
    // A rank that cannot make connections would wait out the timeout, and then blame the network.
    if (const std::optional<Error> fault = take_network_fault()) throw Error(*fault);
    membership_.count(ballots(), now());
    show_wait();
    if (!cast()) return;
    membership_.count(ballots(), now());
    cast();
  }

  void agree() {
    for (auto pause = kFirstBallotPause; look(), membership_.stage() != Stage::committed;) {
      if (membership_.is_unanimous()) {
        build();
        pause = kFirstBallotPause;
        continue;
      }
      parent_->check_interrupt();
      std::this_thread::sleep_for(pause);
      pause = std::min(pause + pause / 2,
                       std::max(kLongestBallotPause, kBallotPauseForEachRank * parent_->size()));
    }
  }

  void build() {
    const Proposal proposal = membership_.proposal();
    const std::vector<int> members = membership_.members();
    if (proposal.attempt >= kMostBuildAttempts) {
      throw last_failure_.value_or(Error(
          TUTTI_ERROR_PEER_LOST, "the other ranks cannot set the group up. Look at their output."));
    }
    membership_.begin_building();
    if (child_) supersede(std::exchange(child_, nullptr));

    BootstrapConfig config =
        fabric_.config_for_child(members, fmt::format("shrink {}", proposal.attempt));
    config.watched_to_the_end = true;
    // Set-up passes what the watch throws on to the peers, whom our own verdict would mislead.
    std::optional<Error> verdict;
    const auto watch = [&] {
      try {
        look();
      } catch (const Error& error) {
        verdict = error;
      }
      if (verdict || membership_.proposal() != proposal) {
        fail(TUTTI_ERROR_PEER_LOST, "the members have changed.");
      }
    };
    try {
      // A failure may have caught the ranks on either side of a change of algorithm.
      const Algorithm algorithm = parse_algorithm(parent_->options().settings.algorithm);
      // The ballots tell who is silent, so set-up's own deadline must come later.
      child_ = parent_->make_child(config, members, algorithm, 2 * timeout_ + 1, watch);
      membership_.note_built(proposal);
    } catch (const Error& error) {
      if (verdict) throw Error(*verdict);
      look();
      const int culprit = error.culprit();
      const bool is_own = culprit < 0 || culprit == config.rank;
      const bool in_vain =
          membership_.proposal() != proposal && error.status() != TUTTI_ERROR_INTERRUPTED;
      last_failure_ = {error.status(), error.what(), is_own ? parent_->rank() : members[culprit]};
      if (is_own && !in_vain) throw Error(*last_failure_);
      membership_.note_failure(proposal);
    }
  }

  // A rank that has been put out may have committed it just before, and must not shrink it in turn.
  static void supersede(const std::shared_ptr<Communicator>& child) {
    child->fabric().cast(Ballot::veto());
    child->abort(TUTTI_ERROR_EXCLUDED, "has gone on in a smaller communicator.");
    child->close();
  }

  void conclude() {
    const RankSet left_out = membership_.proposal().out;
    fabric_.host().revoke(left_out);
    const Ballots last = ballots();
    if (const std::vector<int> silent = membership_.silent(last); !silent.empty()) {
      parent_->abort(TUTTI_ERROR_ABORTED,
                     fmt::format("has gone on without {}.", name_ranks(silent)));
    }
    const RankSet may_wake = left_out & ~last.ended;
    if (std::ranges::any_of(fabric_.host().ranks(), [&](int rank) { return may_wake[rank]; })) {
      Arena::mine().detach_quarantined();
    }
  }

  const std::shared_ptr<Communicator>& parent_;
  const Fabric& fabric_;
  double timeout_;
  bool doubts_goodbyes_;
  Time began_ = now();
  Membership membership_;
  std::shared_ptr<Communicator> child_;
  std::optional<Error> last_failure_;
};

}  // namespace

std::shared_ptr<Communicator> shrink(const std::shared_ptr<Communicator>& parent,
                                     const ShrinkOptions& options) {
  RankSet excluded;
  for (const int rank : options.exclude) {
    if (rank < 0 || rank >= parent->size()) {
      fail_argument("rank {} is to be excluded, but ranks lie between 0 and {}.", rank,
                    parent->size() - 1);
    }
    excluded[rank] = true;
  }
  if (!(options.timeout >= 0)) {
    fail_argument("the timeout is {}, but must not be negative.", options.timeout);
  }
  const double usual = std::isinf(parent->timeout()) ? kShrinkTimeoutIfInfinite : parent->timeout();
  Shrink shrink(parent, excluded, options.timeout != 0 ? options.timeout : usual,
                !options.without_majority);
  if (!parent->claim_shrink()) {
    fail_argument("this communicator has been shrunk before. Shrink the one that resulted.");
  }
  // A failure that only this host knows of is passed on too.
  if (options.abort || parent->fabric().host().failed()) {
    parent->abort(TUTTI_ERROR_ABORTED, "aborted the communicator, in order to shrink it.");
  }
  if (excluded[parent->rank()]) {
    shrink.withdraw();
    return nullptr;
  }
  try {
    return shrink.run();
  } catch (const Error& error) {
    throw Error(
        error.status(),
        fmt::format("rank {} of {}: shrink: {}{}", parent->rank(), parent->size(), error.what(),
                    parent->fabric().peer_table().name_global_ranks(error.culprit())),
        error.culprit());
  }
}

}  // namespace tutti
