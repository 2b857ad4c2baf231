// The agreement alone, in a simulation that orders steps, deaths, stops and cuts in far more ways
// than real processes would.
#include "comm/membership/membership.hpp"

#include <deque>

#include "recovery/faults.hpp"

namespace tutti::test {
namespace {

class Simulation {
 public:
  using Stage = Ballot::Stage;
  static constexpr double kPatience = 12;  // simulated seconds: 60 of a rank's steps

  explicit Simulation(uint64_t seed)
      : dice_(seed), size_(2 + dice_.below(5)), hosts_(draw_hosts()), side_(hosts_.count()) {
    for (int rank = 0; rank < size_; ++rank) {
      ranks_.push_back({Membership(rank, hosts_, draw_excluded(rank), kPatience,
                                   std::vector(only_deaths_ ? 0 : 1, ~RankSet())),
                        {std::vector<Ballot>(size_)},
                        std::vector<std::deque<std::optional<Ballot>>>(size_)});
    }
  }

  void run() {
    for (int step = 0; step < 60 * size_; ++step) {
      const int rank = static_cast<int>(dice_.below(size_));
      if (dice_.one_in(10 * size_)) strike(rank, only_deaths_ ? 0 : dice_.below(5));
      act(rank);
    }
    // Those that are stopped or cut off now stay so until the others are through, and then return.
    for (int phase = 0; phase < 2; ++phase) {
      for (int step = 0; step < 20'000 && is_anyone_at_work(); ++step) {
        act(static_cast<int>(dice_.below(size_)));
      }
      ASSERT_FALSE(is_anyone_at_work());
      for (Rank& rank : ranks_) rank.stopped = false;
      std::ranges::fill(side_, 0);
    }
    judge();
  }

 private:
  struct Rank {
    Membership membership;
    Ballots heard;
    std::vector<std::deque<std::optional<Ballot>>> on_the_way;  // by sender; empty marks its end
    std::vector<Proposal> begun = {};
    bool building = false;
    bool stopped = false;
    bool dead = false;
    Time clock = {};

    [[nodiscard]] bool is_done() const { return dead || membership.stage() >= Stage::committed; }
    [[nodiscard]] bool goes_on() const { return !dead && membership.stage() == Stage::committed; }
  };

  Hosts draw_hosts() {
    std::vector<uint32_t> labels(size_);
    const uint32_t count = 1 + dice_.below(size_);
    for (uint32_t& label : labels) label = dice_.below(count);
    return Hosts(labels);
  }

  RankSet draw_excluded(int rank) {
    RankSet excluded;
    if (!only_deaths_ && dice_.one_in(8)) excluded[dice_.below(size_)] = true;
    return excluded.reset(rank);
  }

  [[nodiscard]] bool is_anyone_at_work() const {
    return std::ranges::any_of(ranks_, [](const Rank& r) { return !r.is_done() && !r.stopped; });
  }

  void strike(int victim, uint32_t how) {
    Rank& rank = ranks_[victim];
    if (how == 1) side_[hosts_.of(victim)] ^= 1;
    if (how == 2 || how == 3) rank.stopped = !rank.stopped;
    // A firewall resets this rank's connections to the other side.
    for (int other = 0; how == 4 && other < size_; ++other) {
      if (side_[hosts_.of(other)] != side_[hosts_.of(victim)]) rank.heard.cut_off[other] = true;
    }
    // Once it has committed, its death is the new communicator's affair.
    if (how != 0 || rank.is_done()) return;
    rank.dead = true;
    for (int to = 0; to < size_; ++to) {
      auto& queue = ranks_[to].on_the_way[victim];
      if (hosts_.of(to) != hosts_.of(victim) && dice_.one_in(2)) queue.clear();
      queue.emplace_back();
    }
  }

  void receive(int to, int from) {
    Rank& rank = ranks_[to];
    const bool local = hosts_.of(from) == hosts_.of(to);
    if (side_[hosts_.of(from)] != side_[hosts_.of(to)]) return;
    for (auto& queue = rank.on_the_way[from]; !queue.empty(); queue.pop_front()) {
      if (!local && dice_.one_in(3)) return;
      if (queue.front()) rank.heard.latest[from] = *queue.front();
      if (!queue.front()) (local ? rank.heard.ended : rank.heard.cut_off)[from] = true;
      if (!local && queue.front() && queue.front()->out[to] && rank.heard.left_out.none()) {
        rank.heard.left_out = queue.front()->out;
        ranks_[from].heard.conceded[to] =
            queue.size() == 1 && rank.on_the_way[to].empty() && ranks_[from].on_the_way[to].empty();
      }
    }
  }

  // Casting is a step of its own, so a rank may be stopped between making up its mind and saying
  // so.
  void act(int me) {
    Rank& rank = ranks_[me];
    if (rank.dead || rank.stopped) return;
    rank.clock += std::chrono::milliseconds(200);
    if (dice_.one_in(2)) return cast(me);
    if (rank.is_done()) return;
    for (int from = 0; from < size_; ++from) receive(me, from);
    try {
      rank.membership.count(rank.heard, rank.clock);
    } catch (const Error&) {
      rank.membership.withdraw();
    }
    if (!rank.is_done()) build(rank);
    if (rank.is_done()) cast(me);
  }

  void cast(int me) {
    if (const std::optional<Ballot> ballot = ranks_[me].membership.take_ballot(ranks_[me].clock)) {
      for (Rank& other : ranks_) other.on_the_way[me].push_back(ballot);
    }
  }

  // Set-up can succeed once all members have begun it, and can fail for some and not for others.
  void build(Rank& rank) {
    const Proposal proposal = rank.membership.proposal();
    if (rank.building && proposal != rank.begun.back()) rank.building = false;
    const auto has_begun = [&](int r) {
      return std::ranges::count(ranks_[r].begun, proposal) != 0;
    };
    if (!rank.building && rank.membership.is_unanimous()) {
      rank.membership.begin_building();
      rank.begun.push_back(proposal);
      rank.building = true;
    } else if (rank.building && std::ranges::all_of(rank.membership.members(), has_begun)) {
      rank.building = false;
      dice_.one_in(16) ? rank.membership.note_failure(proposal)
                       : rank.membership.note_built(proposal);
    }
  }

  void judge() const {
    for (const Rank& one : ranks_) {
      if (only_deaths_) ASSERT_TRUE(one.dead || one.goes_on());
      for (const Rank& other : ranks_) {
        if (!one.goes_on() || !other.goes_on()) continue;
        const Proposal mine = one.membership.proposal();
        const Proposal theirs = other.membership.proposal();
        if (only_deaths_) ASSERT_TRUE(mine == theirs);
        ASSERT_TRUE(mine == theirs || is_superseded(mine, theirs) || is_superseded(theirs, mine));
      }
    }
  }

  // The members of `later` gave it up, and nobody who has committed it is among them.
  [[nodiscard]] bool is_superseded(const Proposal& earlier, const Proposal& later) const {
    for (int r = 0; r < size_; ++r) {
      if (later.out[r]) continue;
      const Rank& rank = ranks_[r];
      if (earlier.out[r] || (rank.goes_on() && rank.membership.proposal() == earlier)) return false;
    }
    return true;
  }

  Dice dice_;
  // Then the ranks need no majority, and all must go on.
  bool only_deaths_ = dice_.one_in(2);
  int size_;
  Hosts hosts_;
  std::vector<int> side_;  // of the partition, by host
  std::deque<Rank> ranks_;
};

TEST(Membership, EndsWithOneGroupWhateverTheOrderOfEvents) {
  for (uint64_t seed = 0; seed < number_in("SOAK_SIMULATIONS", 500); ++seed) {
    ASSERT_NO_FATAL_FAILURE(Simulation(seed).run()) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tutti::test
