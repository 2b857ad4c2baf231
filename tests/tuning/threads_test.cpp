// TUTTI_THREADS.

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <random>

#include "engine/copy_pool.hpp"
#include "support/calls.hpp"
#include "support/trial.hpp"
#include "tuning/tables.hpp"

namespace tutti::test {
namespace {

auto with_threads(std::vector<const char*> by_rank) {
  return [by_rank = std::move(by_rank)](tutti_comm_options& options) {
    setenv("TUTTI_THREADS", by_rank[options.rank], 1);
  };
}

bool comes_true(const std::function<bool()>& condition) {
  for (const auto start = Clock::now(); Clock::now() - start < kPromptly; sched_yield()) {
    if (condition()) return true;
  }
  return false;
}

// Each worker's state and its counts of context switches, as the kernel has them.
std::vector<std::string> workers() {
  std::vector<std::string> all;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || !line.ends_with("tutti-lane")) continue;
    std::string& facts = all.emplace_back();
    while (std::getline(status, line)) {
      if (line.starts_with("State") || line.find("ctxt_switches") != line.npos) facts += line;
    }
  }
  return all;
}

// The output starts out protected. Each thread that reaches for it waits in the fault's handler
// until `wanted` threads do so at once, which one thread alone never would.
struct Turnstile {
  static void wait_for_others(int /*signal*/) {
    ++inside;
    if (comes_true([] { return inside >= wanted; })) met = true;
    mprotect(output, kBytes, PROT_READ | PROT_WRITE);
  }

  static constexpr size_t kBytes = 2 * kMiB;
  static inline std::atomic<void*> output;
  static inline std::atomic<int> inside;
  static inline std::atomic<int> wanted;
  static inline std::atomic<bool> met;
};

TEST(Threads, ReallyShareTheReductionsAndCopiesOfALargeCall) {
  expect_ranks_pass({.prepare = with_threads({"3", "1"})}, [](tutti_comm* comm) {
    constexpr size_t kCount = Turnstile::kBytes / sizeof(int32_t);
    const int rank = tutti_comm_rank(comm);
    std::signal(SIGSEGV, Turnstile::wait_for_others);
    for (const bool reduces : {true, false}) {
      Turnstile::inside = 0;
      Turnstile::met = false;
      Turnstile::wanted = rank == 0 ? 3 : 1;
      void* out = mmap(nullptr, Turnstile::kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      Turnstile::output = out;
      const Ints in(kCount, rank + 1);
      ASSERT_OK(
          reduces ? tutti_all_reduce(comm, in.data(), out, kCount, TUTTI_INT32, TUTTI_SUM, nullptr)
                  : tutti_all_gather(comm, in.data(), out, kCount / 2, TUTTI_INT32, nullptr));
      EXPECT_TRUE(Turnstile::met);
      EXPECT_EQ(Turnstile::inside, Turnstile::wanted);
      EXPECT_EQ(static_cast<int32_t*>(out)[kCount - 1], reduces ? 3 : 2);
      munmap(out, Turnstile::kBytes);
    }
    std::signal(SIGSEGV, SIG_DFL);
  });
}

TEST(Threads, GiveTheReferencesBitsThoughRanksDifferInThem) {
  for (const bool apart : {false, true}) {
    const auto prepare = [&](tutti_comm_options& options) {
      with_threads({"4", "1", "3"})(options);
      if (apart) alternate_hosts(options);
    };
    expect_ranks_pass({.size = 3, .prepare = prepare}, [&](tutti_comm* comm) {
      for (uint32_t seed = 0; const tutti_call_kind kind : test::kCollectives) {
        const bool one_block = kind <= TUTTI_BROADCAST;
        for (const Memory memory : {Memory::ordinary, Memory::shared}) {
          if (apart && memory == Memory::shared) continue;
          EXPECT_TRUE(gives_right_result(comm, {.kind = kind,
                                                .count = one_block ? 33'001U : 17'001U,
                                                .dtype = TUTTI_FLOAT64,
                                                .memory = memory,
                                                .in_place = ++seed % 3 == 0,
                                                .offset = seed % 2,
                                                .seed = seed}));
        }
      }
    });
  }
}

TEST(Threads, CutEveryTypeAndOperationWithoutChangingABit) {
  expect_all_passed(run_forked(1, [](int) {
    constexpr size_t kBytes = 3 * CopyPool::kLeastLaneBytes + 1000;
    CopyPool pool(4);
    std::vector<std::byte> data(3 * kBytes + 1);
    std::ranges::generate(data, [random = std::minstd_rand()]() mutable {
      return static_cast<std::byte>(random() >> 8);
    });
    const std::array<const std::byte*, 3> inputs = {&data[0], &data[kBytes], &data[2 * kBytes + 1]};
    const std::array scales = {0.3, -2.0, 7.0};
    for (int type = 0; type < kDtypeCount; ++type) {
      for (int op = 0; op < kOpCount; ++op) {
        const ReduceKernel kernel =
            find_reduce_kernel(static_cast<tutti_dtype>(type), static_cast<tutti_op>(op));
        if (kernel == nullptr) continue;
        std::string results(3 * kBytes, '\0');
        auto* const start = reinterpret_cast<std::byte*>(results.data());
        const std::array outputs = {start, start + kBytes, start + 2 * kBytes};
        kernel({&outputs[0], 1, inputs.data(), inputs.size(), kBytes, scales.data()});
        pool.reduce(kernel, {&outputs[1], 2, inputs.data(), inputs.size(), kBytes, scales.data()},
                    op % 3);
        EXPECT_TRUE(results.substr(0, 2 * kBytes) == results.substr(kBytes)) << type << ' ' << op;
      }
    }
    std::vector<std::byte> moved = data;
    std::memmove(&moved[100], moved.data(), 2 * kBytes);
    pool.copy(CopyMethod::streaming, &data[100], data.data(), 2 * kBytes);
    EXPECT_TRUE(data == moved);
  }));
}

TEST(Threads, AreOffByDefaultSleepThroughSmallCallsAndEndWithTheCommunicator) {
  expect_ranks_pass({.prepare = with_threads({"3", ""})}, [](tutti_comm*& comm) {
    Ints large(kMiB);
    ASSERT_OK(submit(comm, sum_call(large)));
    EXPECT_EQ(workers().size(), tutti_comm_rank(comm) == 0 ? 2 : 0);
    std::vector<std::string> asleep;
    ASSERT_TRUE(comes_true([&] {
      // Twice the same, since one that is on its way to sleep has yet to count that switch.
      const bool same = std::exchange(asleep, workers()) == workers();
      return same && std::ranges::all_of(asleep, [](const std::string& facts) {
               return facts.find("sleeping") != facts.npos;
             });
    }));
    Ints small(CopyPool::kLeastCallBytes / sizeof(int32_t) - 1);
    for (int call = 0; call < 50; ++call) ASSERT_OK(submit(comm, sum_call(small)));
    EXPECT_EQ(workers(), asleep);
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    EXPECT_TRUE(comes_true([] { return workers().empty(); }));
  });
}

TEST(Threads, SurviveAForkOnBothSides) {
  if (kSanitized)
    GTEST_SKIP() << "the sanitizers allow no threads in the child of a threaded process";
  expect_ranks_pass({.prepare = with_threads({"2", "2"})}, [](tutti_comm* comm) {
    const Case large{.count = 70'000};
    EXPECT_TRUE(gives_right_result(comm, large));
    expect_all_passed(run_forked(1, [&](int) {
      EXPECT_OK(tutti_comm_destroy(comm));
      const tutti_unique_id id = new_id();
      const tutti_comm_options options = options_for(id, 0, 1);
      tutti_comm* own = nullptr;
      ASSERT_OK(tutti_comm_init_with(&options, &own));
      EXPECT_EQ(workers().size(), 1);
      EXPECT_TRUE(gives_right_result(own, large));
      EXPECT_OK(tutti_comm_destroy(own));
    }));
    EXPECT_TRUE(gives_right_result(comm, large));
  });
}

TEST(Threads, ThatCannotBeStartedFailEveryRanksSetUp) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers need threads of their own";
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(2, [&](int rank) {
    if (geteuid() == 0) become_nobody();  // root has no such limit
    const rlimit none{};
    if (rank == 1) ASSERT_EQ(setrlimit(RLIMIT_NPROC, &none), 0);
    setenv("TUTTI_THREADS", "4", 1);
    const tutti_comm_options options = options_for(id, rank, 2);
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_RESOURCES,
                 {"rank 1", "cannot start 3 more threads", "TUTTI_THREADS"});
    EXPECT_TRUE(comes_true([] { return workers().empty(); }));
  }));
}

}  // namespace
}  // namespace tutti::test
