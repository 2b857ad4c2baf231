// Whatever goes wrong, the streams drain and every rank hears why.

#include <fcntl.h>
#include <fmt/format.h>
#include <tutti/fused.h>
#include <tutti/recovery.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/settings.hpp"
#include "cuda/gpu.hpp"
#include "quantised/quantised.hpp"

namespace tutti::test {
namespace {

// The grids differ, and so do the algorithms and the numbers of rounds.
TEST_P(EveryLayout, DifferentCountsAreAMismatch) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints(100'000));
    EXPECT_ERROR(gpu.finish(gpu.sum(data, gpu.rank == 1 ? 100'000 : 6)), TUTTI_ERROR_MISMATCH,
                 {"100000"});
    EXPECT_ERROR(tutti_comm_status(gpu.comm), TUTTI_ERROR_MISMATCH);
    EXPECT_ERROR(gpu.sum(data, 6), TUTTI_ERROR_MISMATCH);
  });
}

TEST_P(EveryLayout, AnUnevenPairThatDisagreesFailsEveryRank) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    const std::vector<size_t> sends = {4, gpu.rank == 0 ? 5U : 4U, 4};
    const std::vector<size_t> receives(3, 4);
    EXPECT_ERROR(gpu.finish(tutti_all_to_all_v(gpu.comm, gpu.upload(Ints(13)), sends.data(),
                                               nullptr, gpu.upload(Ints(12)), receives.data(),
                                               nullptr, TUTTI_INT32, gpu.stream)),
                 TUTTI_ERROR_MISMATCH, {"rank 0 sends 5 elements to rank 1, which expects 4"});
  });
}

TEST_P(EveryLayout, DifferentQuantisationsAreAMismatch) {
  expect_gpus_pass({GetParam(), 2}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    float* data = gpu.upload(Floats(256));
    const tutti_quant_options options = always(gpu.rank == 0 ? TUTTI_INT8 : TUTTI_FLOAT8_E4M3);
    EXPECT_ERROR(gpu.finish(tutti_quantised_all_reduce(gpu.comm, data, data, 256, TUTTI_FLOAT32,
                                                       TUTTI_SUM, &options, gpu.stream)),
                 TUTTI_ERROR_MISMATCH, {"quantised all_reduce"});
  });
}

TEST_P(EveryLayout, ARefusalOnAllRanksIsHarmlessAndOnOneIsAMismatch) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    Ints on_host(4);
    for (int attached = 0; attached < 2; ++attached) {
      EXPECT_ERROR(gpu.sum(on_host.data(), 4), TUTTI_ERROR_INVALID_ARGUMENT,
                   {"not memory of this rank's device"});
      ASSERT_TRUE(gpu.gives_right_result({.count = 4}));
    }
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    if (gpu.rank == 1) {
      EXPECT_ERROR(gpu.sum(nullptr, 4), TUTTI_ERROR_INVALID_ARGUMENT, {"null"});
    }
    EXPECT_ERROR(gpu.finish(gpu.rank == 1 ? TUTTI_OK : gpu.sum(gpu.upload(on_host), 4)),
                 TUTTI_ERROR_MISMATCH, {"rank 1 had its call refused: the input buffer is null"},
                 1);
  });
}

TEST(CudaThreads, ACallLeavesANewThreadWithNoContext) {
  expect_gpus_pass({.size = 1, .devices = {1}}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints{7, 0});
    std::jthread([&] {
      int idle = 0;
      EXPECT_OK(gpu.sum(data, 1));
      EXPECT_OK(tutti_stream_copy(gpu.stream, data + 1, data, sizeof *data));
      EXPECT_OK(tutti_stream_query(gpu.stream, &idle));
      EXPECT_OK(gpu.synchronize());
      EXPECT_EQ(cuda::runtime().current_context(), nullptr);
    }).join();
  });
}

TEST_P(EveryLayout, AWaitTimesOutAndNamesTheLateRank) {
  const Latch timed_out(1);
  expect_gpus_pass({GetParam(), 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    if (gpu.rank == 1) return timed_out.wait();
    EXPECT_OK(tutti_comm_set_timeout(gpu.comm, 0.1));
    EXPECT_ERROR(gpu.finish(gpu.sum(gpu.upload(Ints(100'000)), 100'000)), TUTTI_ERROR_TIMEOUT,
                 {"rank 1", "device all_reduce (100000 int32, sum)"}, 1);
    timed_out.count_down();
  });
}

// Rank 3's card is taken, so its stream agrees to the call but its kernel cannot start. Rank 2's
// then gives up, and leaves a partial result that the other host must never get.
TEST(CudaFaults, AHostWhoseKernelGivesUpSendsNothing) {
  if (on_real_gpu()) GTEST_SKIP() << "only a simulated card can be held like this";
  const Latch failed(3);
  expect_gpus_pass({Layout::cards_on_hosts, 4}, [&](Gpu& gpu) {
    int32_t* data = gpu.upload(Ints(9, 1));
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    if (gpu.rank == 3) {
      // Another process has the card, as far as the simulator can tell.
      const int turns = std::stoi(environment("TUTTI_SIMULATOR_LOCK"));
      const int other = open(fmt::format("/proc/self/fd/{}", turns).c_str(), O_RDWR);
      struct flock card = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 3, .l_len = 1};
      ASSERT_EQ(fcntl(other, F_OFD_SETLK, &card), 0);
      EXPECT_OK(gpu.sum(data, 9));
      failed.wait();
      return void(close(other));
    }
    if (gpu.rank == 2) EXPECT_OK(tutti_comm_set_timeout(gpu.comm, 2));
    EXPECT_ERROR(gpu.finish(gpu.sum(data, 9)), TUTTI_ERROR_TIMEOUT,
                 {"rank 2 timed out", "for rank 3"}, 3);
    failed.count_down();
  });
}

TEST(CudaFaults, AKernelsTimeoutStandsStillWhileItsProcessIsSuspended) {
  const Latch queued(1);
  expect_gpus_pass({.size = 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    ASSERT_OK(tutti_comm_set_timeout(gpu.comm, 2));
    int32_t* data = gpu.upload(Ints(1000, 1));
    if (gpu.rank == 1) {
      queued.wait();
      std::this_thread::sleep_for(Seconds(0.1));
      suspend_for(Seconds(2.2));
      std::this_thread::sleep_for(Seconds(0.1));
    }
    EXPECT_OK(gpu.sum(data, 1000));
    if (gpu.rank == 0) queued.count_down();
    EXPECT_OK(gpu.synchronize());
    EXPECT_TRUE(gpu.download(data, 1000) == Ints(1000, 2));
  });
}

TEST_P(EveryLayout, AQueuedCallKeepsItsTimeout) {
  const Latch queued(1);
  expect_gpus_pass({GetParam(), 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints(1000, 1));
    if (gpu.rank == 1) {
      queued.wait();
      std::this_thread::sleep_for(Seconds(0.4));
    }
    EXPECT_OK(gpu.sum(data, 1000));
    EXPECT_OK(tutti_comm_set_timeout(gpu.comm, 0.05));
    if (gpu.rank == 0) queued.count_down();
    EXPECT_OK(gpu.synchronize());
    EXPECT_TRUE(gpu.download(data, 1000) == Ints(1000, 2));
  });
}

TEST_P(EveryLayout, APeersAbortReachesWaitingCalls) {
  const Latch queued(2);
  expect_gpus_pass({GetParam()}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    EXPECT_OK(tutti_comm_set_timeout(gpu.comm, INFINITY));
    if (gpu.rank == 2) {
      queued.wait();
      EXPECT_OK(tutti_comm_abort(gpu.comm, "enough"));
      return;
    }
    int32_t* data = gpu.upload(Ints(100'000));
    for (const size_t count : {100'000, 3, 100'000}) EXPECT_OK(gpu.sum(data, count));
    queued.count_down();
    EXPECT_ERROR(gpu.synchronize(), TUTTI_ERROR_ABORTED, {"enough"}, 2);
  });
}

// It would find the header of a call whose buffers its owner has taken back.
TEST(CudaFaults, ALateRankLeavesTheBuffersOfAFailedCallAlone) {
  const Latch timed_out(1);
  const Latch came_late(1);
  expect_gpus_pass({.size = 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(Ints(50'000, 1));
    cuda::runtime().begin_capture(gpu.cuda_stream);
    ASSERT_OK(gpu.sum(data, 50'000));
    const cuda::Graph graph = cuda::runtime().end_capture(gpu.cuda_stream);
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    if (gpu.rank == 0) EXPECT_OK(tutti_comm_set_timeout(gpu.comm, 0.05));
    if (gpu.rank == 1) timed_out.wait();
    cuda::runtime().replay(gpu.cuda_stream, graph);
    EXPECT_ERROR(gpu.synchronize(), TUTTI_ERROR_TIMEOUT);
    (gpu.rank == 0 ? timed_out : came_late).count_down();
    came_late.wait();
    EXPECT_TRUE(gpu.download(data, 50'000) == Ints(50'000, 1));
    cuda::runtime().destroy(graph);
  });
}

TEST(CudaFaults, SurvivorsNameADeadRank) {
  for (const Layout layout :
       {Layout::processes, Layout::processes_on_cards, Layout::hosts, Layout::cards_on_hosts}) {
    if (!has_cards_for({layout})) continue;
    const Latch attached(3);
    const auto exits = run_on_gpus({layout}, [&](Gpu& gpu) {
      EXPECT_OK(tutti_comm_attach_cuda(gpu.comm));
      attached.arrive_and_wait();
      if (gpu.rank == 1) std::raise(SIGKILL);
      EXPECT_ERROR(gpu.finish(gpu.sum(gpu.upload(Ints(9)), 9)), TUTTI_ERROR_PEER_LOST,
                   {"rank 1 died"}, 1);
    });
    EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL), Passed()})) << layout;
  }
}

TEST(CudaFaults, SurvivorsShrinkAndGoOn) {
  for (const Layout layout :
       {Layout::processes, Layout::processes_on_cards, Layout::hosts, Layout::cards_on_hosts}) {
    if (!has_cards_for({layout})) continue;
    const Latch attached(3);
    const auto exits = run_on_gpus({layout}, [&](Gpu& gpu) {
      EXPECT_OK(tutti_comm_attach_cuda(gpu.comm));
      attached.arrive_and_wait();
      if (gpu.rank == 1) std::raise(SIGKILL);
      EXPECT_ERROR(gpu.finish(gpu.sum(gpu.upload(Ints(9)), 9)), TUTTI_ERROR_PEER_LOST);
      tutti_comm* survivors = nullptr;
      ASSERT_OK(tutti_comm_shrink(gpu.comm, nullptr, &survivors));
      EXPECT_OK(tutti_comm_destroy(std::exchange(gpu.comm, survivors)));
      EXPECT_TRUE(gpu.gives_right_result({.count = 5000}));
    });
    EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL), Passed()})) << layout;
  }
}

TEST_P(EveryLayout, DestroyingEndsTheCallsThatStillWait) {
  const Latch attached(2);
  const Latch destroyed(1);
  expect_gpus_pass({GetParam(), 2}, [&](Gpu& gpu) {
    EXPECT_OK(tutti_comm_attach_cuda(gpu.comm));
    attached.arrive_and_wait();
    if (gpu.rank == 1) return destroyed.wait();
    EXPECT_OK(tutti_comm_set_timeout(gpu.comm, INFINITY));
    EXPECT_OK(gpu.sum(gpu.upload(Ints(9)), 9));
    EXPECT_OK(tutti_comm_destroy(std::exchange(gpu.comm, nullptr)));
    EXPECT_OK(gpu.synchronize());
    destroyed.count_down();
  });
}

TEST(CudaFaults, WhatMakesNoSenseOnACudaStreamIsRefused) {
  expect_gpus_pass({.size = 2}, [](Gpu& gpu) {
    int32_t* data = gpu.upload(Ints(64));
    cuda::runtime().begin_capture(gpu.cuda_stream);
    EXPECT_ERROR(gpu.sum(data, 4), TUTTI_ERROR_UNSUPPORTED, {"tutti_comm_attach_cuda"});
    cuda::runtime().destroy(cuda::runtime().end_capture(gpu.cuda_stream));

    const auto nothing = [](void*) { return TUTTI_OK; };
    EXPECT_ERROR(tutti_stream_run(gpu.stream, nothing, nullptr, nullptr), TUTTI_ERROR_UNSUPPORTED,
                 {"CUDA stream"});
    tutti_graph* graph = nullptr;
    ASSERT_OK(tutti_graph_create(nullptr, &graph));
    EXPECT_ERROR(tutti_graph_begin_capture(graph, &gpu.stream, 1), TUTTI_ERROR_UNSUPPORTED);
    EXPECT_ERROR(tutti_graph_launch(graph, nullptr, 0, gpu.stream), TUTTI_ERROR_UNSUPPORTED);
    EXPECT_OK(tutti_graph_destroy(graph));
    EXPECT_ERROR(tutti_matmul_all_reduce(gpu.comm, nullptr, gpu.stream), TUTTI_ERROR_UNSUPPORTED);
    EXPECT_ERROR(tutti_stream_copy(gpu.stream, data, data + 1, 8), TUTTI_ERROR_INVALID_ARGUMENT,
                 {"overlap"});
    EXPECT_ERROR(
        tutti_recv(gpu.comm, data, 4, TUTTI_INT32, TUTTI_ANY_SOURCE, 0, nullptr, gpu.stream),
        TUTTI_ERROR_UNSUPPORTED, {"name its source"});
    EXPECT_ERROR(gpu.submit({{.kind = TUTTI_KERNEL}}), TUTTI_ERROR_UNSUPPORTED, {"TUTTI_KERNEL"});
    EXPECT_ERROR(
        tutti_quantised_all_gather(gpu.comm, data, data + 8, 4, TUTTI_FLOAT32, nullptr, gpu.stream),
        TUTTI_ERROR_UNSUPPORTED, {"only the all_reduce"});
    EXPECT_TRUE(gpu.gives_right_result({.count = 4}));
  });
}

TEST(CudaFaults, MoreThreadsThanCudaHasQueuesAreRefused) {
  expect_gpus_pass({.settings = {{"CUDA_DEVICE_MAX_CONNECTIONS", "2"}}}, [](Gpu& gpu) {
    EXPECT_ERROR(tutti_comm_attach_cuda(gpu.comm), TUTTI_ERROR_UNSUPPORTED,
                 {"CUDA_DEVICE_MAX_CONNECTIONS"});
    expect_usable(gpu.comm);
  });
}

// With the real module, if it was built, and else with none.
TEST(CudaFaults, WithoutADeviceTheMessageSaysWhatIsMissing) {
  expect_ranks_pass({}, [](tutti_comm* comm) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("TUTTI_CUDA_MODULE", "/absent.so", 1);
    EXPECT_ERROR(tutti_cuda_check(), TUTTI_ERROR_UNSUPPORTED, {"/absent.so", "TUTTI_CUDA_MODULE"});
    unsetenv("TUTTI_CUDA_MODULE");
    EXPECT_ERROR(tutti_cuda_check(), TUTTI_ERROR_UNSUPPORTED, {"CUDA"});
    const std::string message = tutti_last_error();
    EXPECT_TRUE(message.find("nvidia-smi") != message.npos || message.find("nvcc") != message.npos)
        << message;

    tutti_stream* stream = nullptr;
    ASSERT_OK(tutti_stream_from_cuda(nullptr, &stream));
    EXPECT_ERROR(tutti_barrier(comm, stream), TUTTI_ERROR_UNSUPPORTED, {message});
    EXPECT_ERROR(tutti_comm_attach_cuda(comm), TUTTI_ERROR_UNSUPPORTED, {message});
    EXPECT_OK(tutti_stream_destroy(stream));
    expect_usable(comm);
  });
}

}  // namespace
}  // namespace tutti::test
