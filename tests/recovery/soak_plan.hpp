// One job of the soak, drawn from its seed: ranks, transport, calls, and who is struck when.
#pragma once

#include <array>
#include <numeric>
#include <ostream>

#include "recovery/faults.hpp"

namespace tutti::test {

enum class Way : uint8_t { shm, tcp, mixed, ucx };
inline constexpr std::array kWayNames{"shm", "tcp", "mixed", "ucx"};

struct Fault {
  enum Kind : uint8_t {
    kill,
    pause,  ///< a stop that is shorter than any timeout
    stop,   ///< one that may outlast them
  };
  enum Moment : uint8_t { set_up, call, split, shrink, grow };

  Kind kind;
  Moment moment;
  int victim;      ///< its rank in the first communicator
  int generation;  ///< how many shrinks came before
  int step;        ///< a `call` fault's; a `split` fault takes the first from here on
  Seconds delay;   ///< from the start of that moment
  Seconds length;  ///< of a stop
};
inline constexpr std::array kFaultNames{"kill", "pause", "stop"};
inline constexpr std::array kMomentNames{"set-up", "call", "split", "shrink", "grow"};

struct Plan {
  static constexpr int kMostRanks = 32;  ///< with the newcomers
  static constexpr int kUsualRanks = 8;
  /// The timeouts of a job in which some must expire. All others have kLongTimeout.
  static constexpr Seconds kShortTimeout{0.3};
  static constexpr Seconds kShortShrinkTimeout{1.5};
  /// Beside busy processes, each yield of a waiting rank costs a time slice, and a job takes
  /// minutes.
  static constexpr Seconds kLongTimeout{300};

  /// Odd seeds give jobs that wait for timeouts, and so use little processor time.
  Plan(uint64_t job_seed, bool has_ucx) : seed(job_seed), times_out(seed % 2 == 1) {
    Dice dice(seed);
    constexpr std::array kWays{Way::shm, Way::shm,   Way::shm,   Way::shm, Way::tcp,
                               Way::tcp, Way::mixed, Way::mixed, Way::ucx};
    way = kWays[dice.below(kWays.size() - (has_ucx ? 0 : 1))];
    newcomers = dice.one_in(3) ? 1 + static_cast<int>(dice.below(2)) : 0;
    // Two cores cannot keep a large job within the short timeouts.
    const bool is_large = !times_out && !kSanitized && way == Way::mixed && dice.one_in(4);
    const int most = way == Way::ucx ? 4 : is_large ? kMostRanks - newcomers : kUsualRanks;
    const int size = is_large && dice.one_in(3) ? most : 2 + static_cast<int>(dice.below(most - 1));
    for (int rank = 0; rank < size + newcomers; ++rank) {
      hosts.push_back(std::to_string(way == Way::mixed ? dice.below(is_large ? 6 : 3) : 0));
    }
    encrypts = !dice.one_in(4);
    flood = !times_out && way == Way::shm && dice.one_in(2);
    draw_faults(dice);
  }

  /// Of the first communicator. The newcomers have the numbers that follow.
  [[nodiscard]] int size() const { return static_cast<int>(hosts.size()) - newcomers; }
  /// Of a generation with so many ranks. Few ranks on shared memory are by far the quickest.
  [[nodiscard]] int steps(int ranks) const {
    return !flood || ranks == 1 ? kLeastSteps : ranks == 2 ? flood_steps : flood_steps / 4 / ranks;
  }

  static constexpr int kLeastSteps = 150;

  uint64_t seed;
  bool times_out;
  Way way;
  int newcomers;
  bool encrypts;
  bool flood;  ///< many calls, most of them small
  int flood_steps = static_cast<int>(number_in("SOAK_FLOOD", 10'000));
  std::vector<std::string> hosts;
  std::vector<Fault> faults;

 private:
  void draw_faults(Dice& dice) {
    using std::chrono::milliseconds;
    Ints spared(size());
    std::iota(spared.begin(), spared.end(), 0);
    int generation = 0;
    const size_t least_spared = 1 + dice.below(std::min(3, size() - 1));
    while (spared.size() > least_spared && faults.size() < (times_out ? 3U : kUsualRanks - 1)) {
      const auto victim = spared.begin() + dice.below(spared.size());
      Fault fault{.kind = dice.one_in(5) ? Fault::pause : Fault::kill,
                  .moment = dice.one_in(6) ? Fault::split : Fault::call,
                  .victim = *victim,
                  .generation = generation,
                  .step = static_cast<int>(dice.below(kLeastSteps))};
      if (times_out && !dice.one_in(4)) fault.kind = Fault::stop;
      // Only a timeout finds a rank that dies before it is seen.
      if (faults.empty() && (times_out || fault.kind == Fault::pause) && dice.one_in(3)) {
        fault.moment = Fault::set_up;
        if (times_out && dice.one_in(2)) fault.kind = Fault::kill;
      }
      if (generation > 0 && dice.one_in(3)) {
        fault.moment = Fault::shrink;
        fault.generation = generation - 1;
      }
      if (newcomers != 0 && fault.moment == Fault::call && dice.one_in(3))
        fault.moment = Fault::grow;
      fault.delay = fault.moment == Fault::call ? dice.up_to(milliseconds(2))
                                                : Seconds(way == Way::shm ? 0.001 : 0.004) *
                                                      size() * dice.below(1000) / 1000.0;
      fault.length = fault.kind == Fault::pause ? dice.up_to(milliseconds(100))
                                                : 2 * kShortShrinkTimeout * dice.below(1000) / 1000;
      if (fault.kind != Fault::pause && fault.moment != Fault::shrink) ++generation;
      faults.push_back(fault);
      spared.erase(victim);
    }
  }
};

inline std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  stream << "SOAK_JOB=" << plan.seed << ": " << plan.size() << " ranks and " << plan.newcomers
         << " newcomers on " << kWayNames[static_cast<size_t>(plan.way)] << ", hosts ";
  for (const std::string& host : plan.hosts) stream << host;
  for (const Fault& fault : plan.faults) {
    stream << "; " << kFaultNames[fault.kind] << " rank " << fault.victim << " in a "
           << kMomentNames[fault.moment] << " of generation " << fault.generation;
  }
  return stream;
}

}  // namespace tutti::test
