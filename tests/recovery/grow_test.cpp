// Growing and merging, between real processes. CTest runs these again across hosts.
#include <thread>
#include <tutti/tutti.hpp>

#include "recovery/faults.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

// Processes 0 to size - 1 are a communicator, and the others are on their own.
struct Growth {
  explicit Growth(int members) : size(members) {}

  [[nodiscard]] Comm member(int process) const { return Comm(options_for(first, process, size)); }
  [[nodiscard]] tutti_comm_options newcomer(int process) const {
    return options_for(id, process, 0);
  }

  int size;
  tutti_unique_id first = new_id();
  tutti_unique_id id = new_id();
};

tutti_status try_to_grow(const Comm& parent, const tutti_unique_id& id,
                         tutti_grow_options options = {}) {
  options.struct_size = sizeof options;
  tutti_comm* child = nullptr;
  const tutti_status status = tutti_comm_grow(parent.get(), &id, &options, &child);
  EXPECT_EQ(child != nullptr, status == TUTTI_OK);
  const Comm owner(child);
  return status;
}

TEST(Grow, AppendsNewcomersWhoKnowNeitherRankNorSize) {
  const Growth growth(3);
  expect_all_passed(run_forked(5, [&](int me) {
    const Comm parent = me < 3 ? growth.member(me) : Comm(nullptr);
    const Comm grown =
        parent ? parent.grow(growth.id, {.count = 2}) : Comm::join(growth.id, growth.newcomer(me));
    Ints processes = gather_all(grown.get(), me);
    std::sort(processes.begin() + 3, processes.end());
    EXPECT_EQ(processes, (Ints{0, 1, 2, 3, 4}));
    EXPECT_EQ(parent_ranks(grown.get()), parent ? (Ints{0, 1, 2, -1, -1}) : Ints(5, -1));
    EXPECT_TRUE(gives_right_result(grown.get(), {.count = 50'001}));
    if (parent) expect_usable(parent.get());
  }));
}

TEST(Grow, TakesWaitingNewcomersOneAtATimeUnderOneId) {
  const Growth growth(1);
  expect_all_passed(run_forked(4, [&](int me) {
    Comm comm = me == 0 ? growth.member(0) : Comm::join(growth.id, growth.newcomer(me));
    while (comm.size() < 4) {
      const int before = comm.size();
      comm = comm.grow(growth.id);
      EXPECT_EQ(comm.size(), before + 1);
    }
    expect_usable(comm.get());
  }));
}

TEST(Grow, MergesTwoCommunicatorsInTheirOwnOrders) {
  const Growth growth(2);
  const tutti_unique_id second = new_id();
  expect_all_passed(run_forked(5, [&](int me) {
    const Comm parent = me < 2 ? growth.member(me) : Comm(options_for(second, 4 - me, 3));
    const Comm merged = me < 2 ? parent.grow(growth.id) : parent.merge(growth.id);
    EXPECT_EQ(gather_all(merged.get(), me), (Ints{0, 1, 4, 3, 2}));
    EXPECT_EQ(parent_ranks(merged.get()),
              me < 2 ? (Ints{0, 1, -1, -1, -1}) : (Ints{-1, -1, 0, 1, 2}));
    EXPECT_TRUE(gives_right_result(merged.get(), {.count = 50'001}));
    expect_usable(parent.get());
  }));
}

TEST(Grow, ReplacesARankThatWasKilledEvenIfItWasTheFirst) {
  const Growth growth(3);
  const Latch joined(3);
  const auto exits = run_forked(4, [&](int me) {
    Comm comm = me < 3 ? growth.member(me) : Comm::join(growth.id, growth.newcomer(me));
    if (me < 3) joined.arrive_and_wait();
    if (me == 0) std::raise(SIGKILL);
    if (me < 3) comm = comm.shrink().grow(growth.id);
    EXPECT_EQ(gather_all(comm.get(), me), (Ints{1, 2, 3}));
  });
  EXPECT_EQ(exits, (std::vector{KilledBy(SIGKILL), Passed(), Passed(), Passed()}));
}

// The parent has more ranks than cores, which changes its algorithms. The newcomer cannot see that.
TEST(Grow, TellsANewcomerThatCoresAreShort) {
  const Growth growth(2);
  const Latch grown(2);
  expect_all_passed(run_forked(3, [&](int me) {
    cpu_set_t all;
    ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
    cpu_set_t first{};
    for (int core = 0; CPU_COUNT(&first) == 0; ++core) {
      if (CPU_ISSET(core, &all)) CPU_SET(core, &first);
    }
    if (me < 2) ASSERT_EQ(sched_setaffinity(0, sizeof first, &first), 0);
    const Comm parent = me < 2 ? growth.member(me) : Comm(nullptr);
    if (me == 1) return grown.wait();
    const Comm comm = parent ? parent.subgroup(Ints{0}).grow(growth.id)
                             : Comm::join(growth.id, growth.newcomer(me));
    grown.count_down();
    EXPECT_TRUE(gives_right_result(comm.get(), {.kind = TUTTI_GATHER, .count = 20'000}));
  }));
}

TEST(Grow, WithNobodyToAdmitFailsOnAllRanksAlikeHoweverLateOneIs) {
  const Growth growth(3);
  expect_all_passed(run_forked(3, [&](int me) {
    const Comm parent = growth.member(me);
    for (int round = 0; round < 3; ++round) {
      if (me == round) std::this_thread::sleep_for(Seconds(0.2));
      EXPECT_ERROR(try_to_grow(parent, growth.id, {.timeout = 0.01}), TUTTI_ERROR_TIMEOUT,
                   {"0 of 1 newcomers"});
    }
    expect_usable(parent.get());
  }));
}

// It dies at each of its waits in turn, from the first call to the end of set-up.
TEST(Grow, LeavesTheGroupWorkingIfANewcomerDies) {
  for (int step = 0; step < 12; step += kSanitized ? 4 : 1) {
    SCOPED_TRACE(::testing::Message() << "step " << step);
    const Growth growth(2);
    const Latch joined(3);
    const auto exits = run_forked(
        3,
        [&](int me) {
          if (me == 2) {
            int waits_left = step;
            tutti_comm_options options = growth.newcomer(me);
            options.interrupted_context = &waits_left;
            options.interrupted = [](void* left) {
              return (*static_cast<int*>(left))-- == 0 ? std::raise(SIGKILL) : 0;
            };
            joined.arrive_and_wait();
            const Comm comm = Comm::join(growth.id, options);
            std::raise(SIGKILL);
          }
          const Comm parent = growth.member(me);
          joined.arrive_and_wait();
          const tutti_status status = try_to_grow(parent, growth.id, {.timeout = 0.2});
          EXPECT_TRUE(status == TUTTI_OK || status == TUTTI_ERROR_PEER_LOST ||
                      status == TUTTI_ERROR_TIMEOUT)
              << tutti_last_error();
          expect_usable(parent.get());
        },
        3 * kPromptly);
    ASSERT_EQ(exits, (std::vector{Passed(), Passed(), KilledBy(SIGKILL)}));
  }
}

TEST(Grow, LeavesTheGroupWorkingIfNewcomersAreRefused) {
  const Growth growth(2);
  expect_all_passed(run_forked(3, [&](int me) {
    if (me < 2) {
      const Comm parent = growth.member(me);
      EXPECT_ERROR(try_to_grow(parent, growth.id), TUTTI_ERROR_MISMATCH, {"staging memory"});
      expect_usable(parent.get());
      expect_usable(parent.grow(growth.id).get());
      return;
    }
    tutti_comm* comm = nullptr;
    tutti_comm_options options = growth.newcomer(me);
    options.secret = "another";
    EXPECT_ERROR(tutti_comm_join(&options, &comm), TUTTI_ERROR_MISMATCH, {"secret"});
    options = growth.newcomer(me);
    options.max_staging_bytes = 1 << 20;
    EXPECT_ERROR(tutti_comm_join(&options, &comm), TUTTI_ERROR_MISMATCH, {"staging memory"});
    expect_usable(Comm::join(growth.id, growth.newcomer(me)).get());
  }));
}

TEST(Grow, RefusesACommunicatorThatIsLargerThanTheCount) {
  const Growth growth(1);
  const tutti_unique_id second = new_id();
  const Latch refused(2);
  expect_all_passed(run_forked(4, [&](int me) {
    if (me == 0) return expect_usable(growth.member(0).grow(growth.id, {.count = 1}).get());
    if (me == 3) {
      refused.wait();
      return expect_usable(Comm::join(growth.id, growth.newcomer(me)).get());
    }
    const Comm parent(options_for(second, me - 1, 2));
    tutti_comm* child = nullptr;
    EXPECT_ERROR(tutti_comm_merge(parent.get(), &growth.id, nullptr, &child), TUTTI_ERROR_MISMATCH,
                 {"admits 1 rank, but this one has 2"});
    refused.count_down();
    expect_usable(parent.get());
  }));
}

TEST(Grow, NamesAMemberThatDiesMeanwhile) {
  const Growth growth(3);
  const Latch joined(3);
  const auto exits = run_forked(
      3,
      [&](int me) {
        const Comm parent = growth.member(me);
        joined.arrive_and_wait();
        if (me == 1) std::raise(SIGKILL);
        EXPECT_ERROR(try_to_grow(parent, growth.id), TUTTI_ERROR_PEER_LOST, {"rank 1"}, 1);
        expect_usable(parent.shrink().get());
      },
      kPromptly);
  EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL), Passed()}));
}

TEST(Grow, RefusesBadArgumentsAndLosesNothing) {
  const Growth growth(1);
  expect_all_passed(run_forked(1, [&](int) {
    const Comm parent = growth.member(0);
    const auto invalid = TUTTI_ERROR_INVALID_ARGUMENT;
    EXPECT_ERROR(try_to_grow(parent, growth.id, {.count = -1}), invalid, {"count"});
    EXPECT_ERROR(try_to_grow(parent, growth.id, {.count = 1024}), invalid, {"1023"});
    EXPECT_ERROR(try_to_grow(parent, growth.id, {.timeout = -1}), invalid, {"timeout"});
    EXPECT_ERROR(try_to_grow(parent, growth.id, {.rendezvous = "a b"}), invalid, {"rendezvous"});
    EXPECT_ERROR(try_to_grow(parent, {}), invalid, {"unique id"});
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_grow(parent.get(), nullptr, nullptr, &comm), invalid, {"id"});
    tutti_comm_options options{.struct_size = sizeof options, .setup_timeout = 0.05};
    EXPECT_ERROR(tutti_comm_join(&options, &comm), invalid, {"id"});
    options.id = &growth.id;
    EXPECT_ERROR(tutti_comm_join(&options, &comm), TUTTI_ERROR_TIMEOUT, {"no communicator"});
    expect_usable(parent.get());
  }));
}

}  // namespace
}  // namespace tutti::test
