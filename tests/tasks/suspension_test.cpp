// No time limit runs while the process is suspended.
#include <thread>

#include "base/backoff.hpp"
#include "tasks.hpp"

namespace tutti::test {
namespace {

constexpr double kLimit = 2;

// Suspends the process for longer than the limit while `wait` runs, and then calls `end_wait`.
void suspend_during(const std::function<void()>& wait, const std::function<void()>& end_wait) {
  const std::jthread waiter(wait);
  std::this_thread::sleep_for(Seconds(0.1));
  suspend_for(Seconds(kLimit + 0.2));
  std::this_thread::sleep_for(Seconds(0.1));
  end_wait();
}

void in_set_up(int waiting_rank) {
  const tutti_unique_id id = new_id();
  const auto join = [&](int rank) {
    tutti_comm_options options = options_for(id, rank, 2);
    if (rank == waiting_rank) options.setup_timeout = kLimit;
    tutti_comm* comm = nullptr;
    EXPECT_OK(tutti_comm_init_with(&options, &comm));
    EXPECT_OK(tutti_comm_destroy(comm));
  };
  suspend_during([&] { join(waiting_rank); }, [&] { join(1 - waiting_rank); });
}

void in_wait_for_event() {
  const Stream stream;
  const Event event;
  Gate gate(stream);
  ASSERT_OK(tutti_stream_record(stream.get(), event.get()));
  suspend_during([&] { EXPECT_OK(tutti_event_synchronize(event.get(), kLimit)); },
                 [&] { gate.open(); });
}

void in_wait_for_request() {
  std::latch resumed(1);
  const Job job{.size = 2, .mode = Mode::threads};
  expect_ranks_pass(job, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 1) {
      resumed.wait();
      EXPECT_OK(tutti_barrier(comm, nullptr));
      return;
    }
    tutti_request* request = start(comm, barrier_call());
    const auto wait = [&] {
      int done = 0;
      EXPECT_OK(tutti_request_test(request, kLimit, &done));
      EXPECT_EQ(done, 1);
    };
    suspend_during(wait, [&] { resumed.count_down(); });
    EXPECT_OK(finish(request));
  });
}

// As the workers of a launch description do.
void in_wait_for_thread() {
  std::mutex mutex;
  std::condition_variable changed;
  bool ready = false;
  const auto wait = [&] {
    std::unique_lock lock(mutex);
    EXPECT_TRUE(wait_for_thread(lock, changed, kLimit, [&] { return ready; }));
  };
  suspend_during(wait, [&] {
    const std::lock_guard lock(mutex);
    ready = true;
    changed.notify_one();
  });
}

TEST(Suspension, UsesUpNoTimeLimit) {
  const std::vector<std::function<void()>> waits{[] { in_set_up(0); }, [] { in_set_up(1); },
                                                 in_wait_for_event, in_wait_for_request,
                                                 in_wait_for_thread};
  expect_all_passed(run_forked(static_cast<int>(waits.size()), [&](int i) { waits[i](); }));
}

}  // namespace
}  // namespace tutti::test
