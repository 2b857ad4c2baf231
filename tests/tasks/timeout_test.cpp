// A timeout that is given to one call or one wait replaces a shorter one of the communicator.
#include <cmath>
#include <thread>

#include "support/trial.hpp"
#include "tasks.hpp"

namespace tutti::test {
namespace {

constexpr double kShort = 0.2;
constexpr double kLong = 30;

// Rank 0 runs `early` under a short timeout. Rank 1 makes its calls well after that has run out.
void with_late_peer(const std::function<void(tutti_comm*)>& early,
                    const std::vector<tutti_call>& late) {
  const Latch ready(1);
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 0) {
      ASSERT_OK(tutti_comm_set_timeout(comm, kShort));
      ready.count_down();
      return early(comm);
    }
    ready.wait();
    std::this_thread::sleep_for(Seconds(4 * kShort));
    for (const tutti_call& call : late) EXPECT_OK(submit(comm, call));
  });
}

void expect_done_in_time(tutti_request* request) {
  int done = 0;
  EXPECT_OK(tutti_request_test(request, kLong, &done));
  EXPECT_EQ(done, 1);
  EXPECT_OK(tutti_request_free(request));
}

TEST(LongerTimeout, OfAWaitCoversTheCollectivesBeforeItsOwn) {
  const auto early = [](tutti_comm* comm) {
    tutti_request* first = start(comm, barrier_call());
    expect_done_in_time(start(comm, barrier_call()));
    EXPECT_OK(finish(first));
  };
  with_late_peer(early, {barrier_call(), barrier_call()});
}

TEST(LongerTimeout, OfAWaitCoversAReceive) {
  Ints sent{7};
  const auto early = [](tutti_comm* comm) {
    Ints data(1);
    expect_done_in_time(start(comm, recv_call(data, 1, 0)));
    EXPECT_EQ(data, Ints{7});
  };
  with_late_peer(early, {send_call(sent, 0, 0)});
}

TEST(LongerTimeout, StaysWithAStartedCall) {
  const auto early = [](tutti_comm* comm) {
    ASSERT_OK(tutti_comm_set_timeout(comm, INFINITY));
    tutti_request* request = start(comm, barrier_call());
    ASSERT_OK(tutti_comm_set_timeout(comm, kShort));
    EXPECT_OK(finish(request));
  };
  with_late_peer(early, {barrier_call()});
}

TEST(LongerTimeout, StaysWithACallOnAStream) {
  const auto early = [](tutti_comm* comm) {
    const Stream stream;
    Gate gate(stream);
    ASSERT_OK(tutti_comm_set_timeout(comm, kLong));
    ASSERT_OK(tutti_barrier(comm, stream.get()));
    ASSERT_OK(tutti_comm_set_timeout(comm, kShort));
    gate.open();
    EXPECT_OK(sync(stream));
  };
  with_late_peer(early, {barrier_call()});
}

TEST(LongerTimeout, OfAnEventsWaitReachesThroughStreams) {
  const auto early = [](tutti_comm* comm) {
    const Stream first;
    const Stream second;
    const Event between;
    const Event end;
    ASSERT_OK(tutti_barrier(comm, first.get()));
    first.record(between);
    second.wait(between);
    second.record(end);
    EXPECT_OK(tutti_event_synchronize(end.get(), kLong));
  };
  with_late_peer(early, {barrier_call()});
}

TEST(LongerTimeout, OfTheParentCoversTheSetUpOfASubgroup) {
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(2, [&](int rank) {
    tutti_comm_options options = options_for(id, rank, 2);
    options.timeout = 1.5;
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    ASSERT_OK(tutti_comm_set_timeout(comm, kLong));
    if (rank == 1) std::this_thread::sleep_for(Seconds(options.timeout + 0.5));
    const std::array both{0, 1};
    tutti_comm* child = nullptr;
    EXPECT_OK(tutti_comm_subgroup(comm, both.data(), 2, &child));
    EXPECT_OK(tutti_comm_destroy(child));
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(LongerTimeout, IsNotBroughtByShortOrEndlessWaits) {
  for (const double seconds : {kShort / 4, double{INFINITY}}) {
    const Latch timed_out(1);
    expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
      if (tutti_comm_rank(comm) == 1) return timed_out.wait();
      ASSERT_OK(tutti_comm_set_timeout(comm, kShort));
      tutti_request* request = start(comm, barrier_call());
      for (int done = 0; done == 0;) tutti_request_test(request, seconds, &done);
      EXPECT_ERROR(finish(request), TUTTI_ERROR_TIMEOUT, {"after 0.2 s"}, 1);
      timed_out.count_down();
    });
  }
}

}  // namespace
}  // namespace tutti::test
