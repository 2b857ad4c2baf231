// A process's communicators share threads and connections, and yet none holds up another.
#include <numeric>
#include <thread>

#include "recovery/faults.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

Job on_two_hosts(int each) {
  return {.size = 2 * each, .prepare = [each](tutti_comm_options& options) {
            options.host = options.rank < each ? "a" : "b";
          }};
}

/// Communicators of all the parent's ranks.
class Copies {
 public:
  Copies(tutti_comm* parent, size_t count) : comms_(count) {
    for (tutti_comm*& comm : comms_) {
      EXPECT_OK(tutti_comm_split(parent, 0, tutti_comm_rank(parent), &comm));
    }
  }
  Copies(const Copies&) = delete;
  ~Copies() {
    for (tutti_comm* comm : comms_) EXPECT_OK(tutti_comm_destroy(comm));
  }

  tutti_comm*& operator[](size_t index) { return comms_[index]; }

 private:
  std::vector<tutti_comm*> comms_;
};

// It only looks, so the progress threads must do the work.
void await_progress(tutti_request* request) {
  for (int done = 0; done == 0; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    ASSERT_OK(tutti_request_test(request, 0, &done));
  }
  EXPECT_OK(tutti_request_free(request));
}

TEST(Context, ManyBusyCommunicatorsHoldFewThreadsAndOneDescriptorEach) {
  constexpr size_t kCount = kSanitized ? 40 : 200;
  const Latch counted(4);
  expect_ranks_pass(on_two_hosts(2), [&](tutti_comm* parent) {
    const int rank = tutti_comm_rank(parent);
    const int peer = (rank + 2) % 4;
    Copies comms(parent, kCount);
    std::vector<Ints> received(kCount, Ints(1));
    std::vector<Ints> sums(kCount, Ints(20'000, 1));
    std::vector<tutti_request*> receives;
    std::vector<tutti_request*> reductions;
    for (size_t i = 0; i < kCount; ++i) {
      receives.push_back(start(comms[i], recv_call(received[i], peer, 0)));
      reductions.push_back(start(comms[i], sum_call(sums[i])));
    }
    for (tutti_request* request : reductions) await_progress(request);

    EXPECT_LE(count_entries("/proc/self/task"), 8U);
    EXPECT_LE(count_entries("/proc/self/fd"), 64 + kCount);
    counted.arrive_and_wait();
    for (size_t i = 0; i < kCount; ++i) {
      EXPECT_OK(submit(comms[i], send_call(Ints{static_cast<int>(i)}, peer, 0)));
    }
    for (size_t i = 0; i < kCount; ++i) {
      await_progress(receives[i]);
      EXPECT_EQ(received[i][0], i);
      EXPECT_EQ(sums[i], Ints(20'000, 4));
    }
    EXPECT_LE(count_entries("/proc/self/fd"), 64 + kCount);
    expect_usable(parent);
  });
}

TEST(Context, IsSharedByJobsWithDifferentSecrets) {
  const std::array ids{new_id(), new_id(), new_id()};
  const Latch counted(2);
  expect_all_passed(run_forked(2, [&](int process) {
    std::array<tutti_comm*, 3> comms{};
    std::array<size_t, 3> sockets{};
    for (size_t job = 0; job < ids.size(); ++job) {
      tutti_comm_options options = options_for(ids[job], process, 2);
      options.host = process == 0 ? "a" : "b";
      ASSERT_OK(tutti_comm_init_with(&options, &comms[job]));
      expect_usable(comms[job]);
      sockets[job] = count_entries("/proc/self/fd", "socket:");
    }
    // A sleeper may have needed a doorbell in one job, and not in those before.
    EXPECT_LE(sockets[2], sockets[0] + 1);
    counted.arrive_and_wait();
    for (tutti_comm* comm : comms) EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

// Rank 1 sends far more than the sockets hold, on more communicators than there are threads, and
// rank 0 takes none of it for now.
TEST(Context, StuckCommunicatorsHoldUpNoOther) {
  constexpr size_t kStuck = 5;
  constexpr size_t kCount = 5'000'000;
  expect_ranks_pass(on_two_hosts(1), [&](tutti_comm* parent) {
    const int rank = tutti_comm_rank(parent);
    Copies stuck(parent, kStuck);
    Ints mine(kCount);
    std::iota(mine.begin(), mine.end(), rank);
    Ints all(2 * kCount);
    const tutti_call gather{.struct_size = sizeof gather,
                            .kind = TUTTI_GATHER,
                            .dtype = TUTTI_INT32,
                            .in = mine.data(),
                            .out = all.data(),
                            .count = kCount};
    std::vector<tutti_request*> requests;
    for (size_t i = 0; i < kStuck; ++i) {
      expect_usable(stuck[i]);
      if (rank == 1) requests.push_back(start(stuck[i], gather));
    }
    for (int round = 0; round < 20; ++round) {
      Ints data(300'000, round);
      await_progress(start(parent, sum_call(data)));
      ASSERT_EQ(data, Ints(300'000, 2 * round));
    }
    for (size_t i = kStuck; i-- > 0;) {
      if (rank == 1) {
        await_progress(requests[i]);
        continue;
      }
      all.assign(2 * kCount, -1);
      ASSERT_OK(submit(stuck[i], gather));
      EXPECT_TRUE(std::equal(mine.begin() + 1, mine.end(), all.begin() + kCount));
    }
  });
}

// The abort catches frames half sent, on connections that the parent uses too.
TEST(Context, AFailedCommunicatorDamagesNoOther) {
  expect_ranks_pass(on_two_hosts(1), [&](tutti_comm* parent) {
    const int rank = tutti_comm_rank(parent);
    for (int round = 0; round < 6; ++round) {
      Copies doomed(parent, 1);
      auto data = std::make_unique<Ints>(4'000'000);
      auto received = std::make_unique<Ints>(data->size());
      const std::array requests{
          start(doomed[0], sum_call(*data)),
          start(doomed[0], rank == 0 ? send_call(*received, 1, 0) : recv_call(*received, 0, 0))};
      ASSERT_TRUE(gives_right_result(parent, {.count = size_t{1} << (10 + 2 * round)}));
      if (rank == round % 2) EXPECT_OK(tutti_comm_abort(doomed[0], nullptr));
      for (tutti_request* request : requests) {
        const tutti_status status = finish(request);
        EXPECT_TRUE(status == TUTTI_OK || status == TUTTI_ERROR_ABORTED) << tutti_last_error();
      }
      data.reset();
      received.reset();
      ASSERT_TRUE(gives_right_result(parent, {.count = 300'000}));
    }
  });
}

TEST(Context, ThreadsOnDifferentCommunicatorsGetTheirOwnResults) {
  constexpr size_t kThreads = 4;
  expect_ranks_pass(on_two_hosts(1), [&](tutti_comm* parent) {
    Copies comms(parent, kThreads);
    std::vector<std::jthread> threads;
    for (uint32_t thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (uint32_t round = 0; round < 40; ++round) {
          const size_t count = size_t{3} << (round * (thread + 1) % 17);
          ASSERT_TRUE(gives_right_result(comms[thread], {.count = count, .seed = round + thread}));
        }
      });
    }
  });
}

}  // namespace
}  // namespace tutti::test
