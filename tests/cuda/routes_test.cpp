// Which route calls take, what the recorder says of them, and whom they hold up.

#include <tutti/recorder.h>

#include <thread>

#include "api/boundary.hpp"
#include "cuda/gpu.hpp"
#include "cuda/route.hpp"
#include "quantised/quantised.hpp"

namespace tutti::test {
namespace {

using cuda::runtime;

std::string route_of(const Gpu& gpu) {
  return gpu.comm->communicator->recorder_state().device.route.load().data();
}

void expect_route(const GpuJob& job, const std::string& route) {
  expect_gpus_pass(job, [&](Gpu& gpu) {
    for (const size_t count : {9, 70'000}) ASSERT_TRUE(gpu.gives_right_result({.count = count}));
    EXPECT_EQ(route_of(gpu), route);
  });
}

TEST(CudaRoutes, FollowFromWhereTheRanksAre) {
  expect_route({Layout::threads}, "one_card, because a host's ranks are threads on one card");
  expect_route({Layout::processes}, "time_sliced, because processes share a card");
  expect_route({Layout::hosts}, "host, because processes share a card");
  expect_route({Layout::hosts, 2}, "host, because each rank is on a host of its own");
}

TEST(CudaRoutes, FollowFromTheLinksBetweenTheCards) {
  if (on_real_gpu()) GTEST_SKIP() << "only the simulator's links are known";
  expect_route({Layout::processes_on_cards}, "peer, because NVLink joins a host's cards");
  expect_route({Layout::cards_on_hosts},
               "hierarchical, because there are 2 hosts, and NVLink joins a host's cards");
  expect_route({.layout = Layout::processes, .devices = {0, kCardOnAnotherSocket, 1}},
               "host, because only PCIe across sockets joins the cards of ranks 0 and 1, which is "
               "slow for direct writes");
  expect_route({.layout = Layout::processes, .devices = {0, 1, kCardWithNoLink}},
               "host, because the cards of ranks 0 and 2 cannot map each other's memory");
}

TEST(CudaRoutes, CanBeForced) {
  expect_route({.settings = {{"TUTTI_CUDA_ROUTE", "peer"}}},
               "peer, because TUTTI_CUDA_ROUTE is peer");
  expect_route({.settings = {{"TUTTI_CUDA_ROUTE", "host"}}},
               "host, because TUTTI_CUDA_ROUTE is host");
  expect_route({.layout = Layout::hosts, .size = 2, .settings = {{"TUTTI_CUDA_ROUTE", "peer"}}},
               "host, because each rank is on a host of its own");
  if (on_real_gpu()) return;
  expect_route({.layout = Layout::processes,
                .devices = {0, kCardOnAnotherSocket, 1},
                .settings = {{"TUTTI_CUDA_ROUTE", "peer"}}},
               "peer, because TUTTI_CUDA_ROUTE is peer");
}

TEST(CudaRoutes, AForcedOneThatIsImpossibleIsRefused) {
  expect_gpus_pass({.layout = Layout::processes, .settings = {{"TUTTI_CUDA_ROUTE", "peer"}}},
                   [](Gpu& gpu) {
                     EXPECT_ERROR(tutti_comm_attach_cuda(gpu.comm), TUTTI_ERROR_UNSUPPORTED,
                                  {"TUTTI_CUDA_ROUTE is peer, but processes share a card"});
                     expect_usable(gpu.comm);
                   });
}

TEST(CudaRoutes, RanksThatForceDifferentOnesAreAMismatch) {
  const auto prepare = [](tutti_comm_options& options) {
    if (options.rank == 1) setenv("TUTTI_CUDA_ROUTE", "host", 1);
  };
  expect_ranks_pass({.prepare = prepare}, [](tutti_comm* comm) {
    EXPECT_ERROR(tutti_comm_attach_cuda(comm), TUTTI_ERROR_MISMATCH,
                 {"differ in TUTTI_CUDA_ROUTE"});
  });
}

// The reference follows the hosts' tree, and rounds a host's result as a CPU does.
TEST(CudaHierarchy, EveryTypeAndOperationGivesTheCpusBits) {
  expect_gpus_pass(
      {.layout = Layout::cards_on_hosts, .size = 5, .hosts = {0, 1, 0, 2, 1}}, [](Gpu& gpu) {
        constexpr std::array kKinds = {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER};
        for (uint32_t index = 0; index < kDtypeCount * kOpCount; ++index) {
          const auto dtype = static_cast<tutti_dtype>(index / kOpCount);
          const auto op = static_cast<tutti_op>(index % kOpCount);
          // Integers of all widths take the same way.
          if (!is_supported(dtype, op) || !(reference::is_float(dtype) || dtype == TUTTI_INT16))
            continue;
          ASSERT_TRUE(gpu.gives_right_result(
              {.kind = kKinds[index % 3], .count = 301, .dtype = dtype, .op = op, .seed = index}));
        }
      });
}

TEST(CudaHierarchy, HostsOfAnySizeTakeSeveralChunks) {
  expect_gpus_pass(
      {.layout = Layout::cards_on_hosts, .size = 5, .hosts = {0, 1, 1, 0, 1}}, [](Gpu& gpu) {
        uint32_t seed = 0;
        for (const tutti_call_kind kind :
             {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTER_V}) {
          for (const tutti_dtype dtype : {TUTTI_BFLOAT16, TUTTI_FLOAT16}) {
            ++seed;
            ASSERT_TRUE(gpu.gives_right_result({.kind = kind,
                                                .count = seed <= 4 ? 70'001U : 17'001U,
                                                .dtype = dtype,
                                                .op = TUTTI_AVERAGE,
                                                .in_place = seed % 4 < 2,
                                                .gaps = true,
                                                .offset = seed % 3 == 0 ? 2U : 0U,
                                                .seed = seed}));
          }
        }
      });
}

// Rank 0 queues both calls before the others queue any.
TEST(CudaHierarchy, ACallKeepsTheAlgorithmThatWasForcedWhenItWasQueued) {
  const Latch queued(1);
  expect_gpus_pass({Layout::cards_on_hosts, 4}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints(1000, 1));
    if (gpu.rank != 0) queued.wait();
    for (const char* algorithm : {"direct", "doubling"}) {
      EXPECT_OK(tutti_comm_set_algorithm(gpu.comm, algorithm));
      EXPECT_OK(gpu.sum(data, 1000));
      if (gpu.rank != 0) EXPECT_OK(gpu.synchronize());
    }
    if (gpu.rank == 0) queued.count_down();
    EXPECT_OK(gpu.synchronize());
    EXPECT_TRUE(gpu.download(data, 1000) == Ints(1000, 16));
  });
}

TEST_P(EveryLayout, DeviceCallsAreInTheHistoryAmongTheHosts) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints(7));
    uint64_t calls_before = 0;
    uint64_t bytes_before = 0;
    ASSERT_OK(tutti_comm_totals(gpu.comm, &calls_before, &bytes_before));
    ASSERT_OK(gpu.sum(data, 7));
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    ASSERT_OK(gpu.finish(tutti_broadcast(gpu.comm, data, 5, TUTTI_INT32, 1, gpu.stream)));

    std::array<tutti_call_record, 3> last{};
    size_t count = last.size();
    uint64_t calls = 0;
    uint64_t bytes = 0;
    ASSERT_OK(tutti_comm_history(gpu.comm, last.data(), &count, &calls));
    ASSERT_OK(tutti_comm_totals(gpu.comm, nullptr, &bytes));
    EXPECT_EQ(calls - calls_before, 3U);
    EXPECT_EQ(bytes - bytes_before, 12 * sizeof(int32_t));
    const auto brief = [](const tutti_call_record& call) {
      return std::tuple(call.kind, call.count, call.peer, std::string(call.algorithm) == "cuda");
    };
    EXPECT_EQ(brief(last[0]), std::tuple(TUTTI_ALL_REDUCE, 7, -1, true));
    EXPECT_EQ(brief(last[1]), std::tuple(TUTTI_BARRIER, 0, -1, false));
    EXPECT_EQ(brief(last[2]), std::tuple(TUTTI_BROADCAST, 5, 1, true));
  });
}

class OneQueue : public ::testing::Test {
 protected:
  static GpuJob job(Layout layout, int size) {
    return {.layout = layout, .size = size, .settings = {{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}}};
  }

  /// Whether work that is queued on a new stream gets done within that time.
  static bool another_stream_moves(Gpu& gpu, cuda::Stream other, Seconds within) {
    runtime().copy(other, gpu.allocate(8), gpu.allocate(8), 8);
    for (const auto deadline = Clock::now() + within; Clock::now() < deadline;) {
      if (runtime().is_idle(other)) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return false;
  }
};

// Without this, the next test could not fail.
TEST_F(OneQueue, AStreamThatWaitsForAWordHoldsUpTheOthers) {
  if (on_real_gpu()) GTEST_SKIP() << "CUDA does not promise it";
  expect_gpus_pass(job(Layout::processes, 1), [](Gpu& gpu) {
    auto* word = reinterpret_cast<uint32_t*>(gpu.allocate(sizeof(uint32_t)));
    const cuda::Stream other = runtime().create_stream();
    runtime().apply(gpu.cuda_stream,
                    std::array{cuda::WordStep{cuda::WordStep::wait_at_least, word, 1}});
    EXPECT_FALSE(another_stream_moves(gpu, other, Seconds(0.1)));
    std::atomic_ref(*word).store(1);
    runtime().destroy(other);
  });
}

TEST_F(OneQueue, APendingCallHoldsUpNoOtherStream) {
  const std::array moved{Latch(1), Latch(1), Latch(1)};
  expect_gpus_pass(job(Layout::processes_on_cards, 2), [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    const cuda::Stream other = runtime().create_stream();
    int32_t* data = gpu.upload(Ints(100'000));
    const tutti_call sum{.dtype = TUTTI_INT32, .in = data, .out = data, .count = 100'000};
    const tutti_call message{.kind = gpu.rank == 0 ? TUTTI_RECV : TUTTI_SEND,
                             .dtype = TUTTI_INT32,
                             .in = data,
                             .out = data,
                             .count = 1,
                             .peer = 1 - gpu.rank};
    const std::array<std::vector<tutti_call>, 3> batches{
        {{sum}, {message}, std::vector(100, message)}};
    for (size_t index = 0; index < batches.size(); ++index) {
      if (gpu.rank == 1) moved[index].wait();
      EXPECT_OK(gpu.submit(batches[index]));
      if (gpu.rank == 0) {
        EXPECT_TRUE(another_stream_moves(gpu, other, kPromptly)) << index;
        EXPECT_FALSE(runtime().is_idle(gpu.cuda_stream));
        moved[index].count_down();
      }
      EXPECT_OK(gpu.synchronize());
    }
    runtime().destroy(other);
  });
}

TEST_F(OneQueue, RoutesThatWaitInTheStreamAreRefused) {
  for (const Layout layout : {Layout::processes, Layout::hosts, Layout::cards_on_hosts}) {
    expect_gpus_pass(job(layout, 3), [](Gpu& gpu) {
      EXPECT_ERROR(gpu.sum(gpu.upload(Ints(4)), 4), TUTTI_ERROR_UNSUPPORTED,
                   {"CUDA_DEVICE_MAX_CONNECTIONS=1 it would hold up every other stream"});
      expect_usable(gpu.comm);
    });
  }
}

TEST_F(OneQueue, AQuantisedCallIsRefused) {
  expect_gpus_pass(job(Layout::processes_on_cards, 2), [](Gpu& gpu) {
    float* data = gpu.upload(Floats(256));
    const tutti_quant_options options = always();
    EXPECT_ERROR(tutti_quantised_all_reduce(gpu.comm, data, data, 256, TUTTI_FLOAT32, TUTTI_SUM,
                                            &options, gpu.stream),
                 TUTTI_ERROR_UNSUPPORTED, {"several kernels"});
    EXPECT_TRUE(gpu.gives_right_result({.count = 4}));
  });
}

}  // namespace
}  // namespace tutti::test
