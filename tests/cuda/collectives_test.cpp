// Results, bit for bit, and the order in which calls run.

#include <tutti/quantised.h>
#include <unistd.h>

#include <cmath>
#include <numeric>

#include "algorithms/catalog.hpp"
#include "cuda/gpu.hpp"
#include "cuda/image.hpp"
#include "quantised/quantised.hpp"

namespace tutti::test {
namespace {

using cuda::runtime;

/// What the sum over all ranks makes of ascending(count, rank).
Ints summed(size_t count, int size, int32_t first = 0) {
  Ints sums = ascending(count, first);
  for (int32_t& sum : sums) sum = sum * size + size * (size - 1) / 2;
  return sums;
}

TEST_P(EveryLayout, EveryCollectiveGivesTheReferenceBits) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    uint32_t seed = 0;
    for (const tutti_call_kind kind : kCollectives) {
      // Nothing, less than a piece, several blocks' packets, and several chunks.
      for (const size_t count : {0, 3, 1100, 90'001}) {
        ++seed;
        ASSERT_TRUE(gpu.gives_right_result({.kind = kind,
                                            .count = count,
                                            .in_place = seed % 3 == 0,
                                            .gaps = seed % 8 < 4,
                                            .offset = seed % 5 == 0 ? 4U : 0U,
                                            .seed = seed}));
      }
      ASSERT_OK(gpu.finish(tutti_barrier(gpu.comm, gpu.stream)));
    }
  });
}

TEST(CudaCollectives, EveryForcedAlgorithmGivesThemToo) {
  for (const Layout layout : {Layout::threads, Layout::processes}) {
    expect_gpus_pass({layout}, [](Gpu& gpu) {
      uint32_t seed = 0;
      for (const char* algorithm : {"packets", "one_shot", "two_shot", "zero_copy", "tree"}) {
        ASSERT_OK(tutti_comm_set_algorithm(gpu.comm, algorithm));
        for (const tutti_call_kind kind : kCollectives) {
          ++seed;
          ASSERT_TRUE(gpu.gives_right_result({.kind = kind,
                                              .count = seed % 2 == 0 ? 77U : 9001U,
                                              .dtype = TUTTI_BFLOAT16,
                                              .in_place = seed % 5 < 2,
                                              .offset = seed % 3 == 0 ? 1U : 0U,
                                              .seed = seed}))
              << algorithm;
        }
      }
    });
  }
}

TEST(CudaCollectives, EveryTypeAndOperationGivesThemToo) {
  expect_gpus_pass({}, [](Gpu& gpu) {
    for (const char* algorithm : {"packets", "zero_copy"}) {
      ASSERT_OK(tutti_comm_set_algorithm(gpu.comm, algorithm));
      for (int index = 0; index < kDtypeCount * kOpCount; ++index) {
        const auto dtype = static_cast<tutti_dtype>(index / kOpCount);
        const auto op = static_cast<tutti_op>(index % kOpCount);
        if (!is_supported(dtype, op)) continue;
        ASSERT_TRUE(gpu.gives_right_result({.count = 501, .dtype = dtype, .op = op})) << algorithm;
      }
    }
  });
}

// The simulated card holds 16 blocks, and no more start until those end.
TEST(CudaCollectives, AllRanksOfACardAreResidentTogether) {
  for (const int size : {1, 2, 5, 8}) {
    expect_gpus_pass({.size = size, .staging_bytes = 0}, [](Gpu& gpu) {
      for (const size_t count : {40, 70'000}) {
        ASSERT_TRUE(gpu.gives_right_result({.count = count}));
        ASSERT_TRUE(gpu.gives_right_result({.kind = TUTTI_ALL_TO_ALL, .count = count / 4}));
      }
    });
  }
}

TEST(CudaCollectives, SubgroupsLeaveEachOtherRoom) {
  expect_gpus_pass({.size = 8}, [](Gpu& gpu) {
    tutti_comm* pair = nullptr;
    ASSERT_OK(tutti_comm_split(gpu.comm, gpu.rank / 2, 0, &pair));
    ASSERT_OK(tutti_comm_attach_cuda(pair));
    int32_t* data = gpu.upload(ascending(50'000, gpu.rank % 2));
    // Attaching allocates, which CUDA may put between two kernels that wait for each other.
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    // One kernel of every pair is waiting before any second one starts.
    if (gpu.rank % 2 == 1) ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    ASSERT_OK(tutti_all_reduce(pair, data, data, 50'000, TUTTI_INT32, TUTTI_SUM, gpu.stream));
    if (gpu.rank % 2 == 0) ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    ASSERT_OK(gpu.synchronize());
    EXPECT_EQ(gpu.download(data, 50'000), summed(50'000, 2));
    EXPECT_OK(tutti_comm_destroy(pair));
  });
}

TEST(CudaCollectives, EveryBuiltinFitsABlockWithTheMostRanks) {
  for (const tutti_call_kind kind : kCollectives) {
    for (const char* name : kAlgorithmNames) {
      const Algorithm algorithm = parse_algorithm(name);
      if (!has_algorithm(kind, algorithm) || !runs_on_gpus(algorithm)) continue;
      const program::Spec spec = builtin_spec(kind, algorithm, cuda::kMostRanks);
      const program::Part part = gpu_part(kind, algorithm, cuda::kMostRanks, 5);
      std::vector<cuda::Piece> pieces;
      EXPECT_NO_THROW(cuda::append_image(pieces, spec.name, part)) << spec.name;
    }
  }
}

TEST(CudaCollectives, BuffersMayLieAtAnyAddress) {
  for (const Layout layout : {Layout::threads, Layout::processes_on_cards}) {
    expect_gpus_pass({layout}, [](Gpu& gpu) {
      for (const size_t offset : {1, 2, 3, 6}) {
        for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_ALL_GATHER}) {
          ASSERT_TRUE(gpu.gives_right_result({.kind = kind,
                                              .count = offset % 2 == 0 ? 333U : 11'001U,
                                              .dtype = TUTTI_BFLOAT16,
                                              .in_place = offset > 2,
                                              .offset = offset}));
        }
      }
    });
  }
}

// Each pair of 8-bit codes, and each 16-bit code beside several others: every rounding and every
// NaN.
TEST(CudaCollectives, SmallFloatsRoundAsOnTheCpu) {
  expect_gpus_pass({.size = 2}, [](Gpu& gpu) {
    for (const tutti_dtype dtype :
         {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2}) {
      const size_t width = tutti_dtype_size(dtype);
      std::vector<uint8_t> codes;
      for (uint32_t i = 0; i < 65536; ++i) {
        const uint32_t code = gpu.rank == 0 ? i
                              : width == 1  ? i >> 8
                                            : i ^ (i * 40503 >> 3 & 0x8fff);
        for (size_t byte = 0; byte < width; ++byte) codes.push_back(code >> 8 * byte);
      }
      for (const tutti_op op : {TUTTI_SUM, TUTTI_PRODUCT, TUTTI_MIN, TUTTI_MAX, TUTTI_AVERAGE}) {
        gpu.reset();
        uint8_t* data = gpu.upload(codes);
        std::vector<uint8_t> expected(codes.size());
        ASSERT_OK(
            tutti_all_reduce(gpu.comm, codes.data(), expected.data(), 65536, dtype, op, nullptr));
        ASSERT_OK(gpu.finish(tutti_all_reduce(gpu.comm, data, data, 65536, dtype, op, gpu.stream)));
        EXPECT_TRUE(gpu.download(data, codes.size()) == expected)
            << name_of(dtype) << " " << name_of(op);
      }
    }
  });
}

// Sizes alternate, so a slow rank's packets and staging are reused as early as they can be.
// Simulated stamps repeat after 16 calls, and the longer packets lie untouched for just that long.
TEST_P(EveryLayout, QueuedCallsDoNotDisturbEachOther) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    std::vector<std::pair<int32_t*, size_t>> buffers;
    for (int call = 0; call < 70; ++call) {
      const size_t count = call % 16 == 3 ? 1500 : call % 7 == 0 ? 9000 : 1 + call % 5;
      buffers.emplace_back(gpu.upload(ascending(count, call + gpu.rank)), count);
    }
    for (const auto& [data, count] : buffers) ASSERT_OK(gpu.sum(data, count));
    ASSERT_OK(gpu.synchronize());
    for (int call = 0; const auto& [data, count] : buffers) {
      ASSERT_EQ(gpu.download(data, count), summed(count, gpu.size, call++));
    }
  });
}

TEST_P(EveryLayout, CallsOnDifferentStreamsKeepTheirOrder) {
  expect_gpus_pass({GetParam(), 2}, [](Gpu& gpu) {
    const cuda::Stream second = runtime().create_stream();
    tutti_stream* other = nullptr;
    ASSERT_OK(tutti_stream_from_cuda(second, &other));
    int32_t* data = gpu.upload(Ints(5000, 1));
    for (int call = 0; call < 10; ++call) {
      ASSERT_OK(tutti_all_reduce(gpu.comm, data, data, 5000, TUTTI_INT32, TUTTI_SUM,
                                 (call + gpu.rank) % 2 == 0 && call != 9 ? other : gpu.stream));
    }
    ASSERT_OK(gpu.synchronize());
    EXPECT_EQ(gpu.download(data, 5000), Ints(5000, 1024));
    int idle = 0;
    EXPECT_OK(tutti_stream_query(gpu.stream, &idle));
    EXPECT_EQ(idle, 1);
    EXPECT_OK(tutti_stream_destroy(other));
    runtime().destroy(second);
  });
}

// An odd number of collectives, so that each replay starts on the other half.
TEST_P(EveryLayout, AGraphReplaysBetweenOtherCalls) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    constexpr size_t kLong = 40'000;
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    int32_t* small = gpu.upload(Ints(5));
    int32_t* large = gpu.upload(Ints(kLong));
    int32_t* passed = gpu.upload(Ints(kLong));
    const int next = (gpu.rank + 1) % gpu.size;
    const int previous = (gpu.rank + gpu.size - 1) % gpu.size;
    runtime().begin_capture(gpu.cuda_stream);
    ASSERT_OK(gpu.sum(small, 5));
    ASSERT_OK(gpu.submit(
        {{.kind = TUTTI_SEND, .dtype = TUTTI_INT32, .in = large, .count = kLong, .peer = next},
         {.kind = TUTTI_RECV,
          .dtype = TUTTI_INT32,
          .out = passed,
          .count = kLong,
          .peer = previous}}));
    ASSERT_OK(gpu.sum(large, kLong));
    ASSERT_OK(tutti_barrier(gpu.comm, gpu.stream));
    const cuda::Graph graph = runtime().end_capture(gpu.cuda_stream);
    EXPECT_EQ(gpu.download(small, 5), Ints(5)) << "a capture runs nothing";
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));  // instantiating may allocate

    for (int replay = 1; replay <= 4; ++replay) {
      const Ints values = ascending(kLong, 100 * replay + gpu.rank);
      gpu.write(small, values.data(), 5 * sizeof(int32_t));
      gpu.write(large, values.data(), kLong * sizeof(int32_t));
      runtime().replay(gpu.cuda_stream, graph);
      if (replay == 2) ASSERT_OK(tutti_barrier(gpu.comm, gpu.stream));
      ASSERT_OK(gpu.synchronize());
      EXPECT_EQ(gpu.download(small, 5), summed(5, gpu.size, 100 * replay));
      EXPECT_TRUE(gpu.download(large, kLong) == summed(kLong, gpu.size, 100 * replay));
      EXPECT_TRUE(gpu.download(passed, kLong) == ascending(kLong, 100 * replay + previous));
    }
    runtime().destroy(graph);
  });
}

// Each rank holds up another of its two streams, so without an order the calls would pair up
// wrongly.
TEST_P(EveryLayout, AReplayKeepsItsPlaceAmongCallsOnOtherStreams) {
  expect_gpus_pass({GetParam(), 2}, [](Gpu& gpu) {
    constexpr size_t kCount = 5;
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    const std::array streams{gpu.cuda_stream, runtime().create_stream()};
    const std::array data{gpu.upload(Ints(kCount)), gpu.upload(Ints(kCount))};
    std::array<cuda::Graph, 2> graphs{};
    for (const int call : {0, 1}) {
      runtime().begin_capture(gpu.cuda_stream);
      ASSERT_OK(gpu.sum(data[call], kCount));
      graphs[call] = runtime().end_capture(gpu.cuda_stream);
    }
    // A bit for each of the two calls that is a replay.
    for (const int replays : {0b01, 0b10, 0b11}) {
      for (const int call : {0, 1}) {
        gpu.write(data[call], Ints(kCount, 1 + 100 * call).data(), kCount * sizeof(int32_t));
      }
      ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
      runtime().call(
          streams[gpu.rank], [](void*) { usleep(30'000); }, nullptr);
      for (const int call : {0, 1}) {
        if ((replays >> call & 1) != 0) {
          runtime().replay(streams[call], graphs[call]);
          continue;
        }
        tutti_stream* stream = nullptr;
        ASSERT_OK(tutti_stream_from_cuda(streams[call], &stream));
        ASSERT_OK(tutti_all_reduce(gpu.comm, data[call], data[call], kCount, TUTTI_INT32, TUTTI_SUM,
                                   stream));
        ASSERT_OK(tutti_stream_destroy(stream));
      }
      for (const cuda::Stream stream : streams) runtime().synchronize(stream);
      ASSERT_OK(tutti_comm_status(gpu.comm));
      EXPECT_EQ(gpu.download(data[0], kCount), Ints(kCount, 2)) << replays;
      EXPECT_EQ(gpu.download(data[1], kCount), Ints(kCount, 202)) << replays;
    }
    for (const cuda::Graph graph : graphs) runtime().destroy(graph);
    runtime().destroy(streams[1]);
  });
}

TEST_P(EveryLayout, AQuantisedAllReduceGivesTheCpusBits) {
  struct Quantised {
    size_t count;
    tutti_dtype dtype;
    tutti_op op;
    tutti_quant_options options;
  };
  // The first is longer than the scratch holds at once, and than a chunk between hosts.
  const std::vector<Quantised> calls = {
      {560'001, TUTTI_FLOAT32, TUTTI_SUM, always()},
      {5, TUTTI_FLOAT32, TUTTI_SUM, always()},
      {3001, TUTTI_BFLOAT16, TUTTI_AVERAGE, always(TUTTI_INT8, 7)},
      {9000, TUTTI_FLOAT16, TUTTI_SUM, always(TUTTI_FLOAT8_E4M3, 4096)},
      {1000, TUTTI_FLOAT32, TUTTI_AVERAGE, always(TUTTI_FLOAT8_E5M2, 32)},
      {1000, TUTTI_FLOAT32, TUTTI_SUM, {sizeof(tutti_quant_options)}}};
  const bool is_long_too = GetParam() == Layout::threads || GetParam() == Layout::hosts;
  expect_gpus_pass({GetParam()}, [&](Gpu& gpu) {
    for (const auto& [count, dtype, op, options] : std::span(calls).subspan(is_long_too ? 0 : 1)) {
      gpu.reset();
      Floats values = noise(count, gpu.rank);
      for (size_t i = 0; i < std::min<size_t>(count, 900); ++i)
        values[i] *= std::ldexp(1.0F, static_cast<int>(i / 128) * 35 - 130);
      if (count > 990 && gpu.rank == 1) values[990] = INFINITY;
      Bytes in(count * tutti_dtype_size(dtype));
      if (dtype == TUTTI_FLOAT32) std::memcpy(in.data(), values.data(), in.size());
      for (size_t i = 0; i < count && dtype != TUTTI_FLOAT32; ++i) {
        reference::set_bits(dtype, in, i, reference::encode(dtype, values[i]));
      }
      Bytes expected(in.size());
      ASSERT_OK(tutti_quantised_all_reduce(gpu.comm, in.data(), expected.data(), count, dtype, op,
                                           &options, nullptr));
      std::byte* data = gpu.upload(in);
      ASSERT_OK(gpu.finish(tutti_quantised_all_reduce(gpu.comm, data, data, count, dtype, op,
                                                      &options, gpu.stream)));
      EXPECT_TRUE(gpu.download(data, in.size()) == expected) << count << " " << name_of(dtype);
    }
  });
}

}  // namespace
}  // namespace tutti::test
