// One rank's life in a job of the soak: it joins, makes random calls, suffers its fault, shrinks
// after every failure and grows while newcomers wait, until it is through or left out.
#pragma once

#include <unistd.h>

#include <optional>
#include <thread>

#include "recovery/soak_plan.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"

namespace tutti::test {

/// What a rank leaves for the judge, in shared memory.
struct alignas(128) Testimony {
  static constexpr int kMostGenerations = 32;

  struct Generation {
    uint32_t members;  ///< a bit for each rank of the plan; 0 if it had none
    bool grown;
    bool worked;  ///< a collective succeeded on it
  };

  std::array<Generation, kMostGenerations> generations;
  std::atomic<uint64_t> calls;  ///< verified, and counted by rank 0 of their communicator alone
  bool stopped;
  bool left_out;

  // For the process that ends the stops.
  std::atomic<pid_t> pid;
  std::atomic<Clock::time_point> wake_at{Clock::time_point::max()};
  std::atomic<bool> is_through;
};

class SoakRank {
 public:
  SoakRank(const Plan& plan, int rank, Testimony& testimony)
      : plan_(plan),
        rank_(rank),
        testimony_(testimony),
        own_(~plan.seed * Plan::kMostRanks + rank) {
    const auto fault = std::ranges::find(plan.faults, rank, &Fault::victim);
    if (fault != plan.faults.end()) fault_ = *fault;
    Dice dice(plan.seed + 1);
    for (auto& [dtype, op] : arithmetics_) {
      dtype = static_cast<tutti_dtype>(dice.below(kDtypeCount));
      op = static_cast<tutti_op>(dice.below(kOpCount));
      if (!is_supported(dtype, op)) op = TUTTI_MAX;
    }
  }

  /// A newcomer stops waiting once `job_is_over`.
  void live(const tutti_unique_id& id, const tutti_unique_id& growth_id,
            std::function<bool()> job_is_over) {
    tutti_comm_options options = options_for(id, rank_, plan_.size());
    options.host = plan_.hosts[rank_].c_str();
    options.timeout = (plan_.times_out ? Plan::kShortTimeout : Plan::kLongTimeout).count();
    Ints members(plan_.size());
    std::iota(members.begin(), members.end(), 0);
    testimony_.pid = getpid();

    arm_at(Fault::set_up);
    tutti_comm* comm = nullptr;
    bool is_member = rank_ < plan_.size() ? goes_well(tutti_comm_init_with(&options, &comm))
                                          : join(growth_id, options, job_is_over, comm);
    while (is_member && !::testing::Test::HasFailure()) {
      const bool has_worked = introduce(comm, members) && work(comm, members);
      if (has_worked && grow(comm, growth_id, members)) continue;
      if (has_worked && goes_well(tutti_barrier(comm, nullptr))) break;
      is_member = shrink(comm, members);
    }
    EXPECT_OK(tutti_comm_destroy(comm));
    testimony_.stopped = strike_ && strike_->has_rung();
    strike_.reset();
    testimony_.is_through = true;
  }

 private:
  // Says whether the call succeeded, and fails the test if it failed in a way that no fault
  // explains.
  bool goes_well(tutti_status status) const {
    const bool is_explained = status == TUTTI_OK || status == TUTTI_ERROR_PEER_LOST ||
                              status == TUTTI_ERROR_ABORTED ||
                              (plan_.times_out && status == TUTTI_ERROR_TIMEOUT) ||
                              (plan_.times_out && status == TUTTI_ERROR_EXCLUDED);
    if (!is_explained) EXPECT_OK(status);
    return status == TUTTI_OK;
  }

  void arm_at(Fault::Moment moment) {
    if (!fault_ || strike_ || fault_->moment != moment || fault_->generation != generation_) return;
    testimony_.wake_at =
        Clock::now() + std::chrono::duration_cast<Clock::duration>(fault_->delay + fault_->length);
    strike_.emplace(fault_->kind == Fault::kill ? SIGKILL : SIGSTOP, fault_->delay);
  }

  bool shrink(tutti_comm*& comm, Ints& members) {
    arm_at(Fault::shrink);
    const Seconds timeout = plan_.times_out ? Plan::kShortShrinkTimeout : Plan::kLongTimeout;
    // Where ranks only die, those that are left need no majority.
    const unsigned flags =
        TUTTI_SHRINK_ABORT | (plan_.times_out ? 0 : TUTTI_SHRINK_WITHOUT_MAJORITY);
    const tutti_status status =
        replace_by_shrink(comm, {.flags = flags, .timeout = timeout.count()});
    // A grow that a fault has cut short may have succeeded for this rank alone.
    if ((plan_.times_out || is_unproven_) && status == TUTTI_ERROR_EXCLUDED) {
      testimony_.left_out = true;
      return false;
    }
    EXPECT_OK(status);
    Ints survivors = parent_ranks(comm);
    if (plan_.newcomers == 0) {
      for (int& survivor : survivors) survivor = members[survivor];
      members = survivors;
    }
    // A machine that is too busy for the short timeout would go on shrinking for ever.
    return status == TUTTI_OK && ++generation_ < Testimony::kMostGenerations;
  }

  bool join(const tutti_unique_id& id, tutti_comm_options options,
            std::function<bool()>& job_is_over, tutti_comm*& comm) {
    options.id = &id;
    options.setup_timeout = plan_.times_out ? Plan::kShortShrinkTimeout.count() : 0;
    options.interrupted_context = &job_is_over;
    options.interrupted = [](void* ask) {
      return (*static_cast<std::function<bool()>*>(ask))() ? 1 : 0;
    };
    for (tutti_status status = TUTTI_ERROR_TIMEOUT; status != TUTTI_OK;) {
      status = tutti_comm_join(&options, &comm);
      if (status == TUTTI_ERROR_INTERRUPTED) return false;
      goes_well(status);
    }
    job_is_over = [] { return false; };
    return is_unproven_ = true;
  }

  // Says whether it did.
  bool grow(tutti_comm*& comm, const tutti_unique_id& id, const Ints& members) {
    const auto is_newcomer = [&](int member) { return member >= plan_.size(); };
    if (std::ranges::count_if(members, is_newcomer) == plan_.newcomers) return false;
    arm_at(Fault::grow);
    const tutti_grow_options options{.struct_size = sizeof options, .timeout = 0.2};
    tutti_comm* grown = nullptr;
    const tutti_status status = tutti_comm_grow(comm, &id, &options, &grown);
    if (status == TUTTI_ERROR_TIMEOUT || !goes_well(status)) return false;
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, grown)));
    if (++generation_ < Testimony::kMostGenerations)
      testimony_.generations[generation_].grown = true;
    return is_unproven_ = true;
  }

  // A newcomer learns who the others are, and how many communicators came before.
  bool introduce(tutti_comm* comm, Ints& members) {
    if (plan_.newcomers == 0) return true;
    members.resize(tutti_comm_size(comm));
    if (!goes_well(tutti_all_gather(comm, &rank_, members.data(), 1, TUTTI_INT32, nullptr)))
      return false;
    is_unproven_ = false;
    int latest = 0;
    if (!goes_well(
            tutti_all_reduce(comm, &generation_, &latest, 1, TUTTI_INT32, TUTTI_MAX, nullptr))) {
      return false;
    }
    generation_ = latest;
    return generation_ < Testimony::kMostGenerations;
  }

  // Says whether it got through.
  bool work(tutti_comm* comm, const Ints& members) {
    Testimony::Generation& generation = testimony_.generations[generation_];
    for (const int member : members) generation.members |= 1U << member;
    Dice common(plan_.seed * 64 + generation_);
    const int steps = plan_.steps(static_cast<int>(members.size()));
    for (int step = 0; step < steps; ++step) {
      const bool is_due = fault_ && fault_->generation == generation_ && step == fault_->step;
      if (is_due) arm_at(Fault::call);
      // Every rank knows the plan, so they all split where a fault wants it.
      const bool splits = step < Plan::kLeastSteps && (common.one_in(100) || wants_split(step));
      if (!(splits ? work_in_groups(comm, common, is_due) : take_step(comm, common))) return false;
      generation.worked = true;
    }
    return goes_well(tutti_barrier(comm, nullptr));
  }

  [[nodiscard]] bool wants_split(int step) const {
    return std::ranges::any_of(plan_.faults, [&](const Fault& fault) {
      return fault.moment == Fault::split && fault.generation == generation_ && fault.step == step;
    });
  }

  bool work_in_groups(tutti_comm* comm, Dice& common, bool is_due) {
    Dice colours(common.below(1U << 30) + tutti_comm_rank(comm));
    const int colour = static_cast<int>(colours.below(5)) / 2;
    Dice group_dice(common.below(1U << 30) + colour);
    if (is_due) arm_at(Fault::split);
    tutti_comm* group = nullptr;
    bool well = goes_well(tutti_comm_split(comm, colour, static_cast<int>(own_.below(9)), &group));
    for (int step = 0; well && step < 20; ++step) well = take_step(group, group_dice);
    EXPECT_OK(tutti_comm_destroy(group));
    return well;
  }

  bool take_step(tutti_comm* comm, Dice& common) {
    const uint32_t rarely = plan_.flood ? 2000 : 16;
    if (own_.one_in(rarely)) std::this_thread::sleep_for(own_.up_to(std::chrono::milliseconds(3)));
    if (common.one_in(rarely * 2)) {
      EXPECT_OK(tutti_comm_set_algorithm(comm, kAlgorithms[common.below(kAlgorithms.size())]));
    }
    const bool is_heavy = common.one_in(rarely / 8);
    if (is_heavy && common.one_in(6) && !pass_round(comm, common)) return false;

    const auto [dtype, op] = arithmetics_[common.below(arithmetics_.size())];
    const Trial trial(comm, {.kind = kCollectives[common.below(kCollectives.size())],
                             .count = common.below(1U << common.below(is_heavy ? 17 : 9)),
                             .dtype = dtype,
                             .op = op,
                             .memory = static_cast<Memory>(is_heavy ? common.below(3) : 0),
                             .in_place = common.one_in(2),
                             .gaps = common.one_in(2),
                             .offset = common.one_in(2) ? common.below(64) : 0,
                             .seed = common.below(1000)});
    if (!goes_well(is_heavy && own_.one_in(3) ? run_unattended(comm, trial) : trial.run())) {
      return false;
    }
    const ::testing::AssertionResult is_right = trial.verify();
    if (!is_right) ADD_FAILURE() << is_right.message();
    if (tutti_comm_rank(comm) == 0 && tutti_comm_size(comm) > 1) ++testimony_.calls;
    return is_right;
  }

  tutti_status run_unattended(tutti_comm* comm, const Trial& trial) {
    tutti_request* request = nullptr;
    const tutti_status status = tutti_start(comm, &trial.call(), 1, &request);
    if (status != TUTTI_OK) return status;
    std::this_thread::sleep_for(own_.up_to(std::chrono::microseconds(500)));
    return finish(request);
  }

  // Every rank sends a message to the next.
  bool pass_round(tutti_comm* comm, Dice& common) {
    const int size = tutti_comm_size(comm);
    const int rank = tutti_comm_rank(comm);
    const int source = (rank + size - 1) % size;
    const auto first = static_cast<int32_t>(common.below(1U << 20));
    const Ints sent = ascending(common.below(1U << common.below(17)), first + rank);
    Ints received(sent.size());
    const std::array calls{send_call(sent, (rank + 1) % size, 0), recv_call(received, source, 0)};
    if (!goes_well(tutti_submit(comm, calls.data(), calls.size(), nullptr))) return false;
    EXPECT_TRUE(received == ascending(sent.size(), first + source));
    return true;
  }

  const Plan& plan_;
  int rank_;
  Testimony& testimony_;
  Dice own_;
  // A few for each job, since the reference takes long over each new one.
  std::array<std::pair<tutti_dtype, tutti_op>, 4> arithmetics_;
  int generation_ = 0;
  bool is_unproven_ = false;  // the communicator has grown, and no collective has worked on it
  std::optional<Fault> fault_;
  std::optional<Alarm> strike_;
};

}  // namespace tutti::test
