#include "cuda/gpu.hpp"

namespace tutti::test {
namespace {

using cuda::runtime;

tutti_call device_send(const int32_t* data, size_t count, int peer, int tag = 0) {
  return {.kind = TUTTI_SEND,
          .dtype = TUTTI_INT32,
          .in = data,
          .count = count,
          .peer = peer,
          .tag = tag};
}

tutti_call device_recv(int32_t* data, size_t count, int peer, int tag = 0) {
  return {.kind = TUTTI_RECV,
          .dtype = TUTTI_INT32,
          .out = data,
          .count = count,
          .peer = peer,
          .tag = tag};
}

// All sends come first, and the longest fills any buffer on the way.
TEST_P(EveryLayout, ABatchExchangesMessagesWithEveryRankAndItself) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    const std::vector<size_t> counts = {0, 7, 32'768, 40'001, 1};
    const auto first_value = [](int from, int to, int tag) {
      return 1'000'000 * from + 100'000 * to + tag;
    };
    std::vector<tutti_call> batch;
    std::vector<tutti_call> receives;
    for (int peer = 0; peer < gpu.size; ++peer) {
      for (int tag = 0; const size_t count : counts) {
        // One is not aligned to a piece.
        const int32_t* from =
            gpu.upload(ascending(count + 1, first_value(gpu.rank, peer, tag) - tag % 2)) + tag % 2;
        batch.push_back(device_send(from, count, peer, tag));
        receives.push_back(device_recv(gpu.upload(Ints(count + 1, -1)), count, peer,
                                       tag == 2 ? TUTTI_ANY_TAG : tag));
        ++tag;
      }
    }
    batch.insert(batch.end(), receives.begin(), receives.end());
    ASSERT_OK(gpu.finish(gpu.submit(batch)));
    for (size_t index = 0; const tutti_call& call : receives) {
      Ints expected =
          ascending(call.count, first_value(call.peer, gpu.rank, index++ % counts.size()));
      expected.push_back(-1);
      EXPECT_TRUE(gpu.download(static_cast<int32_t*>(call.out), call.count + 1) == expected)
          << index;
    }
  });
}

// Rank 1 answers only once it has everything, so a batch that was cut in two would never end.
// The second batch is queued while the first still needs its table, and the third is a graph's.
TEST_P(EveryLayout, ABatchHasAnyLength) {
  expect_gpus_pass({GetParam(), 2}, [](Gpu& gpu) {
    constexpr int kEach = 70;
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    const int peer = 1 - gpu.rank;
    int32_t* sent = gpu.upload(ascending(3 * kEach, 1000 * gpu.rank));
    int32_t* received = gpu.upload(Ints(3 * kEach));
    const auto exchange = [&](int first) {
      std::vector<tutti_call> sends;
      std::vector<tutti_call> receives;
      for (int at = first; at < first + kEach; ++at) {
        sends.push_back(device_send(sent + at, 1, peer));
        receives.push_back(device_recv(received + at, 1, peer));
      }
      if (gpu.rank == 0) receives.insert(receives.end(), sends.begin(), sends.end());
      ASSERT_OK(gpu.submit(receives));
      if (gpu.rank == 1) ASSERT_OK(gpu.submit(sends));
    };
    runtime().begin_capture(gpu.cuda_stream);
    exchange(2 * kEach);
    const cuda::Graph graph = runtime().end_capture(gpu.cuda_stream);
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    exchange(0);
    exchange(kEach);
    runtime().replay(gpu.cuda_stream, graph);
    ASSERT_OK(gpu.synchronize());
    EXPECT_EQ(gpu.download(received, 3 * kEach), ascending(3 * kEach, 1000 * peer));
    runtime().destroy(graph);
  });
}

TEST_P(EveryLayout, AShortMessageWaitsWhileCollectivesRun) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* data = gpu.upload(ascending(9, 10 * gpu.rank));
    if (gpu.rank == 2) ASSERT_OK(tutti_send(gpu.comm, data, 9, TUTTI_INT32, 0, 5, gpu.stream));
    ASSERT_OK(gpu.finish(tutti_barrier(gpu.comm, gpu.stream)));
    if (gpu.rank != 0) return;
    ASSERT_OK(gpu.finish(tutti_recv(gpu.comm, data, 9, TUTTI_INT32, 2, 5, nullptr, gpu.stream)));
    EXPECT_EQ(gpu.download(data, 9), ascending(9, 20));
  });
}

TEST_P(EveryLayout, AMessageUnlikeItsReceiveIsAMismatch) {
  for (const bool in_tag : {false, true}) {
    expect_gpus_pass({GetParam(), 2}, [&](Gpu& gpu) {
      ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
      int32_t* data = gpu.upload(Ints(20));
      if (gpu.rank == 0) {
        ASSERT_OK(gpu.submit({device_send(data, 10, 1, 3)}));
        EXPECT_ERROR(gpu.finish(gpu.submit({device_recv(data, 1, 1)})), TUTTI_ERROR_MISMATCH);
      } else {
        EXPECT_ERROR(
            gpu.finish(gpu.submit({device_recv(data, in_tag ? 10 : 20, 0, in_tag ? 4 : 3)})),
            TUTTI_ERROR_MISMATCH, {"rank 0 sent", in_tag ? "tag 4" : "rank 1 expects"}, 0);
      }
    });
  }
}

TEST_P(EveryLayout, AReceiveTimesOut) {
  const Latch timed_out(1);
  expect_gpus_pass({GetParam(), 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    if (gpu.rank == 0) return timed_out.wait();
    EXPECT_OK(tutti_comm_set_timeout(gpu.comm, 0.1));
    EXPECT_ERROR(gpu.finish(gpu.submit({device_recv(gpu.upload(Ints(4)), 4, 0)})),
                 TUTTI_ERROR_TIMEOUT, {"rank 0"}, 0);
    timed_out.count_down();
  });
}

}  // namespace
}  // namespace tutti::test
