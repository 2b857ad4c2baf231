// Every collective leaves the reference's bits, and changes nothing else.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <string>
#include <utility>

#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

constexpr size_t kKiB = 1024;

// Counts of float32 on both sides of each size at which the library changes its ways.
std::vector<size_t> counts_of_every_class() {
  std::vector<size_t> counts{1};
  for (const size_t bytes : {size_t{32}, kKiB, 4 * kKiB, 32 * kKiB}) {
    counts.insert(counts.end(), {bytes / 4 - 1, bytes / 4, bytes / 4 + 1});
  }
  counts.push_back(256 * kKiB / 4 + 1);
  if (!kSanitized) counts.insert(counts.end(), {256 * kKiB / 4, 1280 * kKiB / 4});
  counts.push_back(1280 * kKiB / 4 + 1);
  return counts;
}

Memory memory_for(const std::string& algorithm) {
  return algorithm == "zero_copy" || algorithm == "direct_mapped" ? Memory::shared
                                                                  : Memory::ordinary;
}

bool has_algorithm(tutti_call_kind kind, const std::string& algorithm) {
  const bool uneven = kind == TUTTI_ALL_GATHER_V || kind == TUTTI_REDUCE_SCATTER_V ||
                      kind == TUTTI_ALL_TO_ALL_V || kind == TUTTI_ALL_TO_ALL_MATRIX;
  if (algorithm == "doubling") return !uneven;
  if (algorithm == "bruck") {
    return kind == TUTTI_ALL_TO_ALL || kind == TUTTI_ALL_TO_ALL_V ||
           kind == TUTTI_ALL_TO_ALL_MATRIX;
  }
  const bool reduces_whole = kind == TUTTI_ALL_REDUCE || kind == TUTTI_REDUCE;
  if (algorithm == "tree") return reduces_whole || kind == TUTTI_BROADCAST;
  return reduces_whole ||
         (algorithm != "two_shot" && algorithm != "direct_mapped" && algorithm != "halving");
}

// Algorithms serve either one host or several.
bool applies(const tutti_comm* comm, const std::string& algorithm) {
  const bool spans = tutti_comm_host(comm, tutti_comm_size(comm) - 1) != 0;
  return algorithm == "auto" || spans == (algorithm == "doubling" || algorithm == "halving" ||
                                          algorithm == "bruck" || algorithm.starts_with("direct"));
}

class EveryAlgorithm : public ::testing::TestWithParam<const char*> {
 protected:
  // Calls body(comm, kind) on every rank, for each collective that has the algorithm.
  static void for_each_collective(const Job& job,
                                  const std::function<void(tutti_comm*, tutti_call_kind)>& body) {
    expect_ranks_pass(job, [&](tutti_comm* comm) {
      if (!applies(comm, GetParam())) return;
      ASSERT_OK(tutti_comm_set_algorithm(comm, GetParam()));
      for (const tutti_call_kind kind : kCollectives) {
        if (has_algorithm(kind, GetParam())) ASSERT_NO_FATAL_FAILURE(body(comm, kind));
      }
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryAlgorithm, ::testing::ValuesIn(kAlgorithms),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(EveryAlgorithm, RunsEveryCollectiveAtEverySizeClass) {
  // Only between threads does ThreadSanitizer see the protocol.
  const Job job{.size = 3, .mode = kSanitized ? Mode::threads : Mode::processes};
  for_each_collective(job, [](tutti_comm* comm, tutti_call_kind kind) {
    const std::string algorithm = GetParam();
    // A rank that is alone on its host has nobody to map its buffers.
    const int host = tutti_comm_host(comm, tutti_comm_rank(comm));
    const bool is_alone = host != 0 || tutti_comm_host(comm, 1) != 0;
    const std::string expected = algorithm == "direct_mapped" && is_alone ? "direct" : algorithm;
    Case c{.kind = kind, .memory = memory_for(algorithm)};
    for (const size_t count : counts_of_every_class()) {
      c.count = count;
      ++c.seed;
      ASSERT_TRUE(gives_right_result(comm, c));
      if (algorithm != "auto") ASSERT_EQ(history(comm).back().algorithm, expected) << c;
    }
  });
}

TEST_P(EveryAlgorithm, RunsInPlaceOverManySlots) {
  for_each_collective({.size = 2}, [](tutti_comm* comm, tutti_call_kind kind) {
    ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                          .count = kSanitized ? 90'001U : 700'001U,
                                          .memory = memory_for(GetParam()),
                                          .in_place = true,
                                          .gaps = true,
                                          .seed = 2}));
  });
}

// No earlier call has left a factor behind, and a lone rank waits for nobody before it reduces.
TEST_P(EveryAlgorithm, ScalesTheSumOfItsFirstCall) {
  for (const int size : {1, 3}) {
    for_each_collective({.size = size}, [](tutti_comm* comm, tutti_call_kind kind) {
      ASSERT_TRUE(gives_right_result(
          comm, {.kind = kind, .count = 16, .dtype = TUTTI_FLOAT32, .op = TUTTI_SCALED_SUM}));
    });
  }
}

TEST_P(EveryAlgorithm, TakesAnyPlacementOfTheBuffers) {
  const Job job{.size = 4, .mode = kSanitized ? Mode::threads : Mode::processes};
  for_each_collective(job, [](tutti_comm* comm, tutti_call_kind kind) {
    uint32_t seed = 0;
    for (const size_t count : {0, 1, 3, 77, 2500}) {
      for (const Memory memory : {Memory::ordinary, Memory::shared, Memory::mixed}) {
        for (const bool in_place : {false, true}) {
          for (const bool awkward : {false, true}) {
            ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                                  .count = count,
                                                  .memory = memory,
                                                  .in_place = in_place,
                                                  .gaps = awkward,
                                                  .offset = awkward ? 1U : 0U,
                                                  .seed = seed}));
          }
          ++seed;
        }
        ++seed;
      }
    }
  });
}

TEST_P(EveryAlgorithm, ComputesEveryTypeAndOperation) {
  for_each_collective({.size = 3}, [](tutti_comm* comm, tutti_call_kind kind) {
    const bool reduces = kind == TUTTI_ALL_REDUCE || kind == TUTTI_REDUCE ||
                         kind == TUTTI_REDUCE_SCATTER || kind == TUTTI_REDUCE_SCATTER_V;
    Case c{.kind = kind, .memory = memory_for(GetParam())};
    for (int dtype = 0; dtype < kDtypeCount; ++dtype) {
      for (int op = 0; op < (reduces ? kOpCount : 1); ++op) {
        c.dtype = static_cast<tutti_dtype>(dtype);
        c.op = static_cast<tutti_op>(op);
        if (!is_supported(c.dtype, c.op)) continue;
        for (const size_t count : {3, 601}) {
          c.count = count;
          ++c.seed;
          ASSERT_TRUE(gives_right_result(comm, c));
        }
      }
    }
  });
}

TEST_P(EveryAlgorithm, FitsTheSmallestStagingMemory) {
  const Job job{.size = 3, .prepare = [](auto& options) { options.max_staging_bytes = 1 << 20; }};
  for_each_collective(job, [](tutti_comm* comm, tutti_call_kind kind) {
    ASSERT_TRUE(gives_right_result(
        comm, {.kind = kind, .count = kSanitized ? 40'001U : 270'001U, .memory = Memory::mixed}));
  });
}

void run_every_collective(tutti_comm* comm, std::initializer_list<size_t> counts) {
  uint32_t seed = 0;
  for (const size_t count : counts) {
    for (const tutti_call_kind kind : kCollectives) {
      for (const Memory memory : {Memory::ordinary, Memory::shared}) {
        ASSERT_TRUE(gives_right_result(comm, {.kind = kind,
                                              .count = count,
                                              .dtype = TUTTI_BFLOAT16,
                                              .memory = memory,
                                              .gaps = true,
                                              .seed = ++seed}));
      }
    }
    ASSERT_OK(tutti_barrier(comm, nullptr));
  }
}

class EveryMode : public ::testing::TestWithParam<Mode> {};

INSTANTIATE_TEST_SUITE_P(, EveryMode, ::testing::Values(Mode::processes, Mode::threads),
                         ::testing::PrintToStringParamName());

TEST_P(EveryMode, ServesOneToNineRanks) {
  for (int size = 1; size <= 9; ++size) {
    SCOPED_TRACE(std::to_string(size) + " ranks");
    expect_ranks_pass({.size = size, .mode = GetParam()}, [](tutti_comm* comm) {
      run_every_collective(comm, {0, 2, 300, kSanitized ? 3001U : 20'001U});
    });
  }
}

TEST_P(EveryMode, ServesTheMostRanksWithFewDescriptors) {
  const Job job{.size = kSanitized ? 20 : TUTTI_MAX_RANKS_PER_HOST, .mode = GetParam()};
  expect_all_passed(run_forked(1, [&](int) {
    const rlimit limit{1024, 1024};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    // The limit also covers descriptors in flight between processes, but not for root.
    if (geteuid() == 0) become_nobody();

    expect_ranks_pass(job, [](tutti_comm* comm) {
      ASSERT_NO_FATAL_FAILURE(run_every_collective(comm, {5}));
      ASSERT_TRUE(gives_right_result(comm, {.count = 100'003, .dtype = TUTTI_BFLOAT16}));
      ASSERT_TRUE(gives_right_result(
          comm, {.kind = TUTTI_ALL_TO_ALL, .count = 1500, .dtype = TUTTI_BFLOAT16}));

      const int rank = tutti_comm_rank(comm);
      const int size = tutti_comm_size(comm);
      const Ints sent{rank};
      Ints received{-1};
      const std::array ring{send_call(sent, (rank + 1) % size, 0),
                            recv_call(received, TUTTI_ANY_SOURCE, 0)};
      ASSERT_OK(tutti_submit(comm, ring.data(), ring.size(), nullptr));
      EXPECT_EQ(received[0], (rank + size - 1) % size);
    });
  }));
}

TEST_P(EveryMode, BarrierHoldsEveryRankUntilTheLastArrives) {
  const Shared<std::atomic<int>> arrivals;
  expect_ranks_pass({.size = 5, .mode = GetParam()}, [&](tutti_comm* comm) {
    for (int round = 1; round <= 300; ++round) {
      ++*arrivals;
      ASSERT_OK(tutti_barrier(comm, nullptr));
      ASSERT_GE(arrivals->load(), 5 * round);
    }
  });
}

TEST(Collectives, TakeNullBuffersForZeroElements) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    for (const tutti_call_kind kind : kCollectives) {
      const Trial trial(comm, {.kind = kind});
      tutti_call call = trial.call();
      call.in = call.out = nullptr;
      ASSERT_OK(submit(comm, call));
      expect_usable(comm);
    }
  });
}

TEST(Collectives, GiveARowTheSameBitsInsideAnyMessage) {
  expect_ranks_pass({.size = 5}, [](tutti_comm* comm) {
    constexpr size_t kRow = 37;
    for (const tutti_dtype dtype : {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16}) {
      const size_t width = tutti_dtype_size(dtype);
      const Bytes row = random_values(dtype, kRow, tutti_comm_rank(comm));
      Bytes alone(row.size());
      ASSERT_OK(tutti_all_reduce(comm, row.data(), alone.data(), kRow, dtype, TUTTI_SUM, nullptr));

      for (const char* algorithm : kAlgorithms) {
        ASSERT_OK(tutti_comm_set_algorithm(comm, algorithm));
        for (const auto& [count, at] : {std::pair{40, 3}, {1000, 190}, {70'000, 65'530}}) {
          const GuardedBuffer buffer(count * width, memory_for(algorithm) == Memory::shared, 0);
          std::byte* const data = buffer.data();
          std::memcpy(data + at * width, row.data(), row.size());
          ASSERT_OK(tutti_all_reduce(comm, data, data, count, dtype, TUTTI_SUM, nullptr));
          EXPECT_EQ(std::memcmp(data + at * width, alone.data(), alone.size()), 0)
              << algorithm << ", " << count << " elements";
        }
      }
    }
  });
}

TEST(Collectives, ComputeTheOperationThatWasAskedFor) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const Ints mine(2000, std::array{5, 7, 12}.at(tutti_comm_rank(comm)));
    for (const auto& [op, result] : {std::pair{TUTTI_SUM, 24},
                                     {TUTTI_PRODUCT, 420},
                                     {TUTTI_MIN, 5},
                                     {TUTTI_MAX, 12},
                                     {TUTTI_AVERAGE, 8},
                                     {TUTTI_AND, 4},
                                     {TUTTI_OR, 15},
                                     {TUTTI_XOR, 14}}) {
      for (const size_t count : {size_t{1}, mine.size()}) {
        Ints out(count);
        ASSERT_OK(tutti_all_reduce(comm, mine.data(), out.data(), count, TUTTI_INT32, op, nullptr));
        EXPECT_TRUE(out == Ints(count, result)) << "op " << int{op} << " gives " << out[0];
      }
    }
  });
}

TEST(Collectives, AverageTheLargestFloat16WithoutOverflow) {
  expect_ranks_pass({.size = 4}, [](tutti_comm* comm) {
    const std::vector<uint16_t> largest(100, 0x7BFF);
    std::vector<uint16_t> average(100);
    ASSERT_OK(tutti_all_reduce(comm, largest.data(), average.data(), 100, TUTTI_FLOAT16,
                               TUTTI_AVERAGE, nullptr));
    EXPECT_EQ(average, largest);
  });
}

size_t available_memory() {
  std::ifstream meminfo("/proc/meminfo");
  std::string word;
  while (meminfo >> word && word != "MemAvailable:") {
  }
  size_t kibibytes = 0;
  meminfo >> kibibytes;
  size_t limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit) return std::min(limit, kibibytes * kKiB);
  return kibibytes * kKiB;
}

TEST(Collectives, ReduceMoreElementsThanThirtyTwoBitsCount) {
  constexpr size_t kCount = (size_t{1} << 32) + 70'001;
  if (kSanitized || available_memory() < kCount * 3 / 2) GTEST_SKIP() << "needs 6 GiB of memory";

  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    // Pages that are only read cost nothing, so only the root's output takes memory.
    const auto map = [] {
      return static_cast<uint8_t*>(mmap(nullptr, kCount, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    };
    uint8_t* const in = map();
    uint8_t* const out = map();
    ASSERT_TRUE(in != MAP_FAILED && out != MAP_FAILED);
    std::vector<size_t> marks{kCount - 1};
    for (size_t at = 0; at < kCount; at += size_t{1} << 28) marks.push_back(at);
    for (size_t i = 0; i < marks.size(); ++i) in[marks[i]] = (i + 1) * (tutti_comm_rank(comm) + 1);
    madvise(in, kCount, MADV_HUGEPAGE);
    madvise(out, kCount, MADV_HUGEPAGE);

    ASSERT_OK(tutti_reduce(comm, in, out, kCount, TUTTI_UINT8, TUTTI_SUM, 0, nullptr));

    if (tutti_comm_rank(comm) != 0) return;
    for (size_t i = 0; i < marks.size(); ++i) {
      EXPECT_EQ(std::exchange(out[marks[i]], 0), 3 * (i + 1)) << "at " << marks[i];
    }
    EXPECT_EQ(std::memcmp(out, out + 64, kCount - 64), 0) << "the rest is not all zero";
  });
}

}  // namespace
}  // namespace tutti::test
