// Seeded random calls. RC_PARAMS="seed=N max_success=M" explores others.
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <memory>
#include <random>
#include <thread>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

// pick(n) gives a number below n.
Case draw_case(const std::function<uint32_t(uint32_t)>& pick) {
  Case c{.kind = kCollectives.at(pick(kCollectives.size())),
         .count = pick(1U << pick(kSanitized ? 14 : 17)),
         .dtype = static_cast<tutti_dtype>(pick(kDtypeCount)),
         .op = static_cast<tutti_op>(pick(kOpCount)),
         .memory = static_cast<Memory>(pick(3)),
         .in_place = pick(2) == 1,
         .gaps = pick(2) == 1,
         .offset = pick(2) == 1 ? pick(64) : 0,
         .seed = pick(1000)};
  if (!is_supported(c.dtype, c.op)) c.op = TUTTI_MAX;
  return c;
}

uint32_t generate_below(uint32_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint32_t>(0, bound));
}

TEST(Property, AnyCollectiveMatchesTheReference) {
  setenv("RC_PARAMS", kSanitized ? "seed=1 max_success=15" : "seed=1 max_success=80", 0);
  EXPECT_TRUE(rc::check([] {
    const Job job{.size = static_cast<int>(1 + generate_below(11)),
                  .mode = static_cast<Mode>(generate_below(2))};
    const char* algorithm = kAlgorithms.at(generate_below(kAlgorithms.size()));
    const auto cases = *rc::gen::resize(30, rc::gen::container<std::vector<Case>>(rc::gen::exec(
                                                [] { return draw_case(generate_below); })));

    const auto exits = run_ranks(job, [&](tutti_comm* comm) {
      ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
      for (const Case& c : cases) ASSERT_TRUE(gives_right_result(comm, c)) << algorithm;
    });
    RC_ASSERT(exits == std::vector<Exit>(job.size, Passed()));
  }));
}

// One rank's part in a mix of calls. The ranks draw the same calls, but each decides alone whether
// to block, when to wait and when to dawdle.
class Mix {
 public:
  Mix(tutti_comm* comm, uint32_t seed)
      : comm_(comm), rank_(tutti_comm_rank(comm)), common_(seed), own_(seed + 1 + rank_) {}

  void step(int number) {
    if (own_() % 16 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own_() % 600));

    const uint32_t choice = common_() % 40;
    if (choice == 0) {
      drain(0);
      ASSERT_OK(tutti_comm_set_algorithm(comm_, kAlgorithms.at(common_() % kAlgorithms.size())));
    } else if (choice < 3) {
      issue({barrier_call()}, [] {});
    } else if (choice < 12) {
      shift(number);
    } else {
      collective();
    }
    drain(own_() % 8);
  }

  // Finishes requests, in any order, until at most `keep` are left.
  void drain(size_t keep) {
    while (pending_.size() > keep) {
      const auto chosen = pending_.begin() + own_() % pending_.size();
      EXPECT_OK(finish(chosen->request));
      chosen->verify();
      pending_.erase(chosen);
    }
  }

 private:
  struct Pending {
    tutti_request* request;
    std::function<void()> verify;  // owns the buffers
  };

  void issue(const std::vector<tutti_call>& calls, std::function<void()> verify) {
    if (own_() % 2 == 0) {
      ASSERT_OK(tutti_submit(comm_, calls.data(), calls.size(), nullptr));
      verify();
    } else {
      tutti_request* request = nullptr;
      ASSERT_OK(tutti_start(comm_, calls.data(), calls.size(), &request));
      pending_.push_back({request, std::move(verify)});
    }
  }

  void collective() {
    const auto trial =
        std::make_shared<Trial>(comm_, draw_case([&](uint32_t n) { return common_() % n; }));
    issue({trial->call()}, [trial] { EXPECT_TRUE(trial->verify()); });
  }

  // Every rank sends to the one that is `distance` further on.
  void shift(int number) {
    const int size = tutti_comm_size(comm_);
    const int distance = static_cast<int>(common_() % size);
    const int tag = static_cast<int>(common_() % 3);
    const uint32_t bound = 1U << common_() % 18;
    const size_t count = common_() % bound;
    const int source = (rank_ + size - distance) % size;
    const auto sent = std::make_shared<Ints>(ascending(count, number * size + rank_));
    const auto received = std::make_shared<Ints>(count);
    issue({send_call(*sent, (rank_ + distance) % size, tag), recv_call(*received, source, tag)},
          [sent, received, first = number * size + source] {
            EXPECT_TRUE(*received == ascending(sent->size(), first)) << "from " << first;
          });
  }

  tutti_comm* comm_;
  int rank_;
  std::mt19937 common_;
  std::mt19937 own_;
  std::deque<Pending> pending_;
};

void run_mix(const Job& job) {
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    Mix mix(comm, 100 * job.size);
    for (int i = 0; i < (kSanitized ? 500 : 3000) && !::testing::Test::HasFailure(); ++i) {
      mix.step(i);
    }
    mix.drain(0);
  });
}

TEST(RandomMix, OfTwoProcesses) { run_mix({.size = 2}); }
TEST(RandomMix, OfFiveProcesses) { run_mix({.size = 5}); }
TEST(RandomMix, OfThreeThreads) { run_mix({.size = 3, .mode = Mode::threads}); }

}  // namespace
}  // namespace tutti::test
