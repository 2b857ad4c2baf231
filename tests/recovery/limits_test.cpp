// Running out of memory, descriptors and threads, at each acquisition in turn; and not using them
// up.
#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "recovery/faults.hpp"
#include "recovery/rationing.hpp"

namespace tutti::test {
namespace {

// A rank's first use of all that acquires something. It allocates nothing itself.
class Tour {
 public:
  static constexpr int kRanks = 3;

  /// The first failure, with its message in `message`.
  tutti_status take(const tutti_comm_options& options) {
    rank_ = options.rank;
    const auto well = [&](tutti_status status) { return (status_ = status) == TUTTI_OK; };
    const tutti_call barrier = barrier_call();
    const std::array ring{message(TUTTI_SEND, rank_ + 1), message(TUTTI_RECV, rank_ + kRanks - 1)};
    void* shared = nullptr;
    const bool through =
        well(tutti_comm_init_with(&options, comms_.data())) &&
        well(tutti_comm_set_timeout(comms_[0], kTimeout.count())) &&
        well(sum(comms_[0], data_.data())) && well(tutti_alloc(sizeof data_, &shared)) &&
        well(sum(comms_[0], static_cast<int32_t*>(shared))) &&
        well(tutti_start(comms_[0], &barrier, 1, &request_)) &&
        well(tutti_request_wait(request_)) &&
        well(tutti_submit(comms_[0], ring.data(), ring.size(), nullptr)) &&
        well(tutti_stream_create(nullptr, &stream_)) && well(tutti_barrier(comms_[0], stream_)) &&
        well(tutti_stream_synchronize(stream_)) &&
        well(tutti_register(data_.data(), sizeof data_)) &&
        well(tutti_comm_split(comms_[0], 0, 0, &comms_[1])) &&
        well(tutti_comm_shrink(comms_[1], nullptr, &comms_[2])) &&
        well(sum(comms_[2], data_.data()));
    if (!through) std::snprintf(text_.data(), text_.size(), "%s", tutti_last_error());
    return status_;
  }

  void end() {
    for (tutti_comm* comm : comms_) EXPECT_OK(tutti_comm_destroy(comm));
    tutti_stream_destroy(stream_);
    EXPECT_OK(tutti_request_free(request_));
    EXPECT_TRUE(is_right_);
  }

  [[nodiscard]] std::string error() const { return text_.data(); }

 private:
  static constexpr int32_t kCount = 20'000;

  tutti_status sum(tutti_comm* comm, int32_t* data) {
    std::fill_n(data, kCount, 1);
    const tutti_status status =
        tutti_all_reduce(comm, data, data, kCount, TUTTI_INT32, TUTTI_SUM, nullptr);
    is_right_ &=
        status != TUTTI_OK || std::count(data, data + kCount, tutti_comm_size(comm)) == kCount;
    return status;
  }

  tutti_call message(tutti_call_kind kind, int peer) {
    return {.struct_size = sizeof(tutti_call),
            .kind = kind,
            .dtype = TUTTI_INT32,
            .in = data_.data(),
            .out = data_.data() + kCount / 2,
            .count = kCount / 2,
            .peer = peer % kRanks};
  }

  int rank_ = 0;
  tutti_status status_ = TUTTI_OK;
  bool is_right_ = true;
  std::array<tutti_comm*, 3> comms_{};
  tutti_request* request_ = nullptr;
  tutti_stream* stream_ = nullptr;
  std::array<int32_t, kCount> data_{};
  std::array<char, 1024> text_{};
};

struct Shortage {
  const char* remedy;  ///< what the error must mention
  /// Leaves this process `room` more of the resource.
  std::function<void(int64_t room)> impose;
  int64_t stride = 1;
};

rlim_t set_limit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  return setrlimit(resource, &limit);
}

void lift_limits() {
  allocations_left = threads_left = -1;
  for (const int resource : {RLIMIT_NOFILE, RLIMIT_AS}) set_limit(resource, RLIM_INFINITY);
}

constexpr int kEveryRank = -1;

// Says whether the shortage was felt.
bool run_short(const Shortage& shortage, int64_t room, int victim, const char* hosts) {
  SCOPED_TRACE(::testing::Message()
               << "hosts " << hosts << ", rank " << victim << ", room " << room);
  const tutti_unique_id id = new_id();
  const Latch ended(Tour::kRanks);
  const Shared<std::atomic<bool>> felt;
  const Shared<std::atomic<bool>> named;
  const Shared<std::array<tutti_status, Tour::kRanks>> statuses;
  const auto be_rank = [&](int rank) {
    tutti_comm_options options = options_for(id, rank, Tour::kRanks);
    const std::array host{hosts[rank], '\0'};
    options.host = host.data();
    options.setup_timeout = 0.3;  // a rank that fails before it is seen can only time out
    Tour tour;
    if (victim == rank || victim == kEveryRank) shortage.impose(room);
    const tutti_status status = tour.take(options);
    lift_limits();
    const bool has_remedy = tour.error().find(shortage.remedy) != std::string::npos;
    if (has_remedy) *named = true;
    if (status == TUTTI_ERROR_RESOURCES) {
      EXPECT_TRUE(has_remedy) << tour.error();
    } else if (status == TUTTI_ERROR_TIMEOUT) {
      EXPECT_NE(tour.error().find("set-up"), std::string::npos) << tour.error();
    } else if (status != TUTTI_OK) {
      // The rank that was short has given up, which this one must have noticed.
      EXPECT_TRUE(status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_ABORTED ||
                  status == TUTTI_ERROR_MISMATCH || status == TUTTI_ERROR_EXCLUDED)
          << tour.error();
    }
    (*statuses)[rank] = status;
    if (status != TUTTI_OK || has_refused) *felt = true;
    tour.end();
    ended.arrive_and_wait();  // the peers must not need this process's end
  };
  const auto names_the_cause = [&] {
    const auto count = [&](tutti_status status) { return std::ranges::count(*statuses, status); };
    // A busy machine may run into the short set-up timeout by itself.
    return count(TUTTI_OK) == Tour::kRanks || *named || count(TUTTI_ERROR_TIMEOUT) > 0;
  };
  expect_all_passed(run_forked(Tour::kRanks, be_rank, 2 * kPromptly));
  EXPECT_TRUE(names_the_cause()) << ::testing::PrintToString(*statuses);
  return *felt;
}

// Several lanes, since runs mostly wait. Each stops when the tour has room enough.
void sweep(const Shortage& shortage) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers need all of these themselves";
  constexpr int kLanes = 6;
  const std::array<std::pair<const char*, int>, kLanes> cases{
      {{"aaa", 0}, {"aaa", 2}, {"aaa", kEveryRank}, {"aab", 0}, {"aab", 2}, {"aab", kEveryRank}}};
  const Shared<std::atomic<int>> runs;
  const auto be_lane = [&](int lane) {
    const auto [hosts, victim] = cases[lane];
    int64_t room = lane % shortage.stride;
    for (; run_short(shortage, room, victim, hosts); room += shortage.stride) {
      if (::testing::Test::HasFailure()) return;
      ++*runs;
    }
    EXPECT_GE(room, shortage.stride) << "the first shortage was not felt";
  };
  expect_all_passed(run_forked(kLanes, be_lane, std::chrono::hours(1)));
  std::printf("%d shortages were felt.\n", runs->load());
}

// CI takes every few of those that are many.
int64_t stride_in_ci(int64_t stride) {
  return std::max<int64_t>(1, static_cast<int64_t>(number_in("SOAK_SWEEP", stride)));
}

TEST(Shortage, OfDescriptorsGivesAClearError) {
  sweep({"ulimit -n", [](int64_t room) {
           // The limit is on their numbers, and those that the tests hold may have gaps.
           int number = STDERR_FILENO + 1;
           for (; room > 0; ++number) room -= fcntl(number, F_GETFD) < 0 ? 1 : 0;
           set_limit(RLIMIT_NOFILE, number);
         }});
}

TEST(Shortage, OfThreadsGivesAClearError) {
  sweep({"ulimit -u", [](int64_t room) { threads_left = room; }});
}

TEST(Shortage, OfHeapGivesAClearError) {
  sweep({"memory", [](int64_t room) { allocations_left = room; }, stride_in_ci(97)});
}

TEST(Shortage, OfHeapForOneAllocationGivesAClearError) {
  const auto impose = [](int64_t room) {
    heap_comes_back = true;
    allocations_left = room;
  };
  sweep({"memory", impose, stride_in_ci(89)});
}

// Its network thread is short while the others shrink, and it comes only after their timeout.
TEST(Shortage, ThatCostARankItsPlaceIsNamed) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers have their own heap";
  const tutti_unique_id id = new_id();
  const Latch ready(3);
  const Latch shrunk(2);
  const Latch ended(3);
  expect_all_passed(run_forked(3, [&](int rank) {
    tutti_comm_options options = options_for(id, rank, 3);
    options.host = rank == 2 ? "b" : "a";
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    const tutti_shrink_options patience{.struct_size = sizeof patience, .timeout = 5};
    tutti_comm* child = nullptr;
    if (rank == 2) {
      heap_comes_back = true;
      allocations_left = 0;
      ready.arrive_and_wait();
      shrunk.wait();
      lift_limits();
      EXPECT_ERROR(tutti_comm_shrink(comm, &patience, &child), TUTTI_ERROR_EXCLUDED, {"memory"});
    } else {
      ready.arrive_and_wait();
      EXPECT_OK(tutti_comm_shrink(comm, &patience, &child));
      shrunk.count_down();
    }
    ended.arrive_and_wait();
    EXPECT_OK(tutti_comm_destroy(child));
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(Shortage, OfAddressSpaceGivesAClearError) {
  const auto impose = [](int64_t room) {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    set_limit(RLIMIT_AS, pages * getpagesize() + (room + 1) * (room + 1) * (64 << 10));
  };
  sweep({"memory", impose, stride_in_ci(13)});
}

struct Holdings {
  size_t descriptors = count_entries("/proc/self/fd");
  size_t mappings = count_mappings();
  size_t threads = count_entries("/proc/self/task");
  size_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;
};

// Each cycle joins, uses what is made on first use, and ends in one of four ways.
void cycle(const tutti_comm_options& options, uint64_t number) {
  tutti_comm* comm = nullptr;
  ASSERT_OK(tutti_comm_init_with(&options, &comm));
  void* shared = nullptr;
  ASSERT_OK(tutti_alloc(1 << 16, &shared));
  ASSERT_OK(tutti_all_reduce(comm, shared, shared, 1 << 14, TUTTI_INT32, TUTTI_SUM, nullptr));
  ASSERT_OK(finish(start(comm, barrier_call())));
  const Ints sent{options.rank};
  Ints received(1);
  const std::array swap{send_call(sent, 1 - options.rank, 0),
                        recv_call(received, 1 - options.rank, 0)};
  ASSERT_OK(tutti_submit(comm, swap.data(), swap.size(), nullptr));
  ASSERT_EQ(received[0], 1 - options.rank);
  if (number % 4 == 1) {
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_split(comm, 0, 0, &child));
    EXPECT_OK(tutti_comm_destroy(child));
  }
  if (number % 4 >= 2) ASSERT_OK(replace_by_shrink(comm));
  if (number % 4 == 3) EXPECT_OK(tutti_comm_abort(comm, nullptr));
  EXPECT_OK(tutti_comm_destroy(comm));
  EXPECT_OK(tutti_free(shared));
}

void expect_no_leak(const char* transport) {
  const uint64_t cycles = number_in("SOAK_CYCLES", kSanitized ? 20 : 200);
  const tutti_unique_id id = new_id();
  const auto be_rank = [&](int rank) {
    setenv("TUTTI_TRANSPORT", transport, 1);
    const tutti_comm_options options = options_for(id, rank, 2);
    const size_t threads = count_entries("/proc/self/task") + (kSanitized ? 1 : 0);
    // The C library keeps a few threads' stacks and heaps, and the process its arena.
    for (uint64_t number = 0; number < 20; ++number)
      ASSERT_NO_FATAL_FAILURE(cycle(options, number));
    const Holdings before;
    for (uint64_t number = 0; number < cycles; ++number)
      ASSERT_NO_FATAL_FAILURE(cycle(options, number));
    EXPECT_LE(count_threads(threads), threads);
    const Holdings after;
    EXPECT_EQ(after.descriptors, before.descriptors);
    if (kSanitized) return;  // LeakSanitizer looks at the heap when the process ends
    EXPECT_LE(after.mappings, before.mappings + 8);
    EXPECT_LE(after.heap, before.heap + (32 << 10));
    if (rank != 0) return;
    std::printf("%s, %lu cycles: descriptors %zu to %zu, mappings %zu to %zu, heap %zu to %zu\n",
                transport, static_cast<unsigned long>(cycles), before.descriptors,
                after.descriptors, before.mappings, after.mappings, before.heap, after.heap);
  };
  expect_all_passed(run_forked(2, be_rank, kTimeLimit + cycles * Seconds(0.1)));
}

TEST(Cycles, LeakNothingOnOneHost) { expect_no_leak("shm"); }
TEST(Cycles, LeakNothingAcrossHosts) { expect_no_leak("tcp"); }

TEST(User, WithoutPrivilegesCanDoEverything) {
  for (const char* transport : {"shm", "tcp"}) {
    const tutti_unique_id id = new_id();
    const Latch ended(Tour::kRanks);
    expect_all_passed(run_forked(Tour::kRanks, [&](int rank) {
      if (geteuid() == 0) become_nobody();
      setenv("TUTTI_TRANSPORT", transport, 1);
      Tour tour;
      EXPECT_OK(tour.take(options_for(id, rank, Tour::kRanks)));
      ended.arrive_and_wait();
      tour.end();
    }));
  }
}

}  // namespace
}  // namespace tutti::test
