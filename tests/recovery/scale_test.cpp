// A whole life of a job with many hosts. SCALE_HOSTS makes it larger.
#include <cstdio>

#include "recovery/faults.hpp"

namespace tutti::test {
namespace {

constexpr int kRanksOnAHost = 8;

int64_t processor_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

void expect_sums(tutti_comm* comm) {
  for (const size_t count : {2, 16 << 10, 256 << 10}) {
    Ints ones(count, 1);
    ASSERT_OK(
        tutti_all_reduce(comm, ones.data(), ones.data(), count, TUTTI_INT32, TUTTI_SUM, nullptr));
    EXPECT_EQ(std::ranges::count(ones, tutti_comm_size(comm)), count);
  }
}

TEST(Scale, AJobSurvivesADeathWithFewConnections) {
  const int size = kRanksOnAHost * static_cast<int>(number_in("SCALE_HOSTS", kSanitized ? 2 : 4));
  const int victim = kRanksOnAHost;  // the first of its host, so news passes through it
  const Latch worked(size);
  const std::array<Latch, 2> in_step{Latch(size - 1), Latch(size - 1)};
  const Shared<std::atomic<int64_t>> microseconds;
  const Shared<std::atomic<int64_t>> new_sockets;
  std::string host;
  const Job job{.size = size, .limit = 5 * kTimeLimit, .prepare = [&](tutti_comm_options& options) {
                  host = std::to_string(options.rank / kRanksOnAHost);
                  options.host = host.c_str();
                }};
  const std::vector<Exit> exits = run_ranks(job, [&](tutti_comm*& comm) {
    const auto sockets = [] {
      return static_cast<int64_t>(count_entries("/proc/self/fd", "socket"));
    };
    expect_sums(comm);
    worked.arrive_and_wait();
    if (tutti_comm_rank(comm) == victim) std::raise(SIGKILL);
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST, {}, victim);
    *new_sockets -= sockets();
    in_step[0].arrive_and_wait();

    *microseconds -= processor_microseconds();
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_shrink(comm, nullptr, &child));
    in_step[1].arrive_and_wait();
    *microseconds += processor_microseconds();
    *new_sockets += sockets();
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, child)));
    EXPECT_EQ(tutti_comm_size(comm), size - 1);
    expect_sums(comm);
  });
  std::vector<Exit> expected(size);
  expected[victim] = KilledBy(SIGKILL);
  EXPECT_EQ(exits, expected);
  EXPECT_LE(*new_sockets, 6 * size) << "a shrink calls a few ranks each, and not all";
  std::printf("%d ranks: the shrink took %.2f s of processor time.\n", size,
              1e-6 * static_cast<double>(*microseconds));
}

}  // namespace
}  // namespace tutti::test
