// What calls would cost between separate cards, as the simulator counts it.

#include "cuda/simulator/costs.hpp"

#include <dlfcn.h>

#include "algorithms/catalog.hpp"
#include "base/settings.hpp"
#include "cuda/gpu.hpp"

namespace tutti::test {
namespace {

using cuda::Costs;

// The simulator gives a rank 8 blocks, and the least staging memory gives each chunks of 12 KiB.
constexpr size_t kBlocks = 8;
constexpr size_t kChunkBytes = 12 << 10;
constexpr size_t kFloatsInAChunkOfEachBlock = kBlocks * kChunkBytes / sizeof(float);

class CudaCosts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (on_real_gpu()) GTEST_SKIP() << "only the simulator counts";
    setenv("TUTTI_SIMULATOR_COUNTS", "1", 1);
  }
  void TearDown() override { unsetenv("TUTTI_SIMULATOR_COUNTS"); }

  static Costs take_costs() {
    void* module = dlopen(environment("TUTTI_CUDA_MODULE").c_str(), RTLD_NOW | RTLD_NOLOAD);
    Costs costs{};
    reinterpret_cast<decltype(&tutti_simulator_take_costs)>(
        dlsym(module, "tutti_simulator_take_costs"))(&costs);
    return costs;
  }

  /// Of one float32 all-reduce, on buffers that are `skew` bytes off alignment.
  static Costs costs_of_sum(Gpu& gpu, size_t count, size_t skew = 0,
                            const tutti_program* program = nullptr) {
    gpu.reset();
    std::byte* data = gpu.allocate(count * sizeof(float) + skew) + skew;
    Floats values(count, static_cast<float>(gpu.rank));
    gpu.write(data, values.data(), count * sizeof(float));
    take_costs();
    EXPECT_OK(gpu.finish(gpu.submit(
        {{.dtype = TUTTI_FLOAT32, .in = data, .out = data, .count = count, .program = program}})));
    const Costs costs = take_costs();
    gpu.write(values.data(), data, count * sizeof(float));
    EXPECT_TRUE(values == Floats(count, static_cast<float>(gpu.size * (gpu.size - 1)) / 2));
    return costs;
  }

  using Floats = std::vector<float>;
};

TEST_F(CudaCosts, ALargeAllReduceOnEightCardsTakesAtMostTwoRoundTripsAChunk) {
  expect_gpus_pass({Layout::processes_on_cards, 8}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_set_algorithm(gpu.comm, "two_shot"));
    EXPECT_LE(costs_of_sum(gpu, kFloatsInAChunkOfEachBlock).round_trips, 2U);

    constexpr size_t kChunks = 5;
    const Costs costs = costs_of_sum(gpu, kChunks * kFloatsInAChunkOfEachBlock);
    EXPECT_EQ(costs.bytes_read_from_peers, 0U);
    EXPECT_EQ(costs.round_trips, kChunks + 1);
    // Even if no signal's journey were hidden behind the next chunk.
    EXPECT_LE(2 * costs.round_trips + costs.one_way_trips, 2 * (2 * kChunks));
    // Seven eighths of each chunk leave twice, and all of a step's are in flight together.
    const size_t bytes = kChunks * kBlocks * kChunkBytes * 7 / 8 * 2;
    EXPECT_GE(costs.bytes_written_to_peers, bytes);
    EXPECT_LE(costs.bytes_written_to_peers, bytes + bytes / 50);
    EXPECT_GE(costs.bytes_written_to_peers / costs.fences, kChunkBytes);
  });
}

TEST_F(CudaCosts, ASmallCallOnEightCardsTakesHalfARoundTrip) {
  expect_gpus_pass({Layout::processes_on_cards, 8}, [](Gpu& gpu) {
    for (const size_t count : {1, 256, 4096}) {
      const Costs costs = costs_of_sum(gpu, count);
      EXPECT_EQ(costs.round_trips, 0U) << count;
      EXPECT_EQ(costs.one_way_trips, 1U) << count;
    }
  });
}

TEST_F(CudaCosts, NoBuiltInCallReadsFromAnotherCard) {
  expect_gpus_pass({Layout::processes_on_cards}, [](Gpu& gpu) {
    for (const tutti_call_kind kind : kCollectives) {
      for (const size_t count : {5, 70'000}) {
        ASSERT_TRUE(gpu.gives_right_result({.kind = kind, .count = count}));
      }
    }
    const Costs costs = take_costs();
    EXPECT_GT(costs.bytes_written_to_peers, 0U);
    EXPECT_EQ(costs.bytes_read_from_peers, 0U);
  });
}

// The CPU's two-shot reads its peers' staging, so this shows that the counts can tell the two
// apart.
TEST_F(CudaCosts, AProgramThatReadsFromItsPeersTakesMany) {
  expect_gpus_pass({Layout::processes_on_cards}, [](Gpu& gpu) {
    const tutti_program pulls{builtin_program(TUTTI_ALL_REDUCE, Algorithm::two_shot, gpu.size)};
    const Costs costs = costs_of_sum(gpu, 3000, 0, &pulls);
    EXPECT_GE(costs.bytes_read_from_peers, 3000 * sizeof(float));
    EXPECT_GT(costs.round_trips, 10U);
  });
}

TEST_F(CudaCosts, UnalignedOperandsKeepTheirLoadsInFlight) {
  expect_gpus_pass({Layout::processes_on_cards, 4}, [](Gpu& gpu) {
    for (const size_t skew : {0, 1, 2, 4, 8}) {
      const Costs costs = costs_of_sum(gpu, 3 * kFloatsInAChunkOfEachBlock, skew);
      // Eight pieces are 128 bytes, and a range's last batch may be short.
      EXPECT_GE(costs.bytes_loaded / costs.batches, 112U) << skew;
    }
  });
}

TEST_F(CudaCosts, AReductionsBytesReachHostMemoryOnceForEachHost) {
  constexpr size_t kCount = 60'000;
  const std::vector<int> hosts = {0, 0, 0, 1, 1};
  const Shared<std::array<std::atomic<uint64_t>, 2>> copied;
  expect_gpus_pass({.layout = Layout::cards_on_hosts, .size = 5, .hosts = hosts}, [&](Gpu& gpu) {
    float* data = gpu.upload(Floats(kCount));
    float* block = gpu.upload(Floats(kCount / 5));
    take_costs();
    ASSERT_OK(gpu.finish(gpu.submit(
        {{.dtype = TUTTI_FLOAT32, .in = data, .out = data, .count = kCount},
         {.kind = TUTTI_REDUCE, .dtype = TUTTI_FLOAT32, .in = data, .out = data, .count = kCount},
         {.kind = TUTTI_REDUCE_SCATTER,
          .dtype = TUTTI_FLOAT32,
          .in = data,
          .out = block,
          .count = kCount / 5}})));
    (*copied)[hosts[gpu.rank]] += take_costs().bytes_copied_to_host;
  });
  for (const auto& bytes : *copied) EXPECT_EQ(bytes, 3 * kCount * sizeof(float));
}

}  // namespace
}  // namespace tutti::test
