// Quantised calls among other calls: order, streams, graphs, mistakes and failures.
#include <sys/mman.h>

#include <csignal>
#include <functional>

#include "quantised/quantised.hpp"

namespace tutti::test {
namespace {

constexpr size_t kLong = 200'000;  // several chunks

TEST(SmallCalls, AreThePlainCollective) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0}, std::vector{0, 1, 1}}) {
    expect_ranks_pass(on_hosts(hosts), [](tutti_comm* comm) {
      const size_t least = (tutti_comm_host(comm, 1) == 0 ? kMiB : 64 * kKiB) / sizeof(float);
      for (const size_t count : {size_t{0}, size_t{100}, least - 1, least}) {
        const Floats in = noise(count, tutti_comm_rank(comm));
        Floats exact(count), out(count);
        ASSERT_OK(tutti_all_reduce(comm, in.data(), exact.data(), count, TUTTI_FLOAT32, TUTTI_SUM,
                                   nullptr));
        const uint64_t before = history(comm).back().sequence;
        ASSERT_OK(tutti_quantised_all_reduce(comm, in.data(), out.data(), count, TUTTI_FLOAT32,
                                             TUTTI_SUM, nullptr, nullptr));
        EXPECT_EQ(out == exact, count < least);
        EXPECT_EQ(history(comm).back().sequence == before + 1, count < least);
      }
    });
  }
}

TEST(Order, ACallKeepsThePlaceThatItTookWhenQueued) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Floats in = noise(kLong, rank);
    Floats expected(kLong), first(kLong), second(kLong);
    tutti_quant_options options = always();
    ASSERT_OK(sum(comm, in, expected, options));

    // Both calls share a state, and the second stream is free to run long before the first.
    options.flags = TUTTI_QUANT_DELAYED;
    ASSERT_OK(tutti_quant_state_create(&options.state));
    tutti_stream *held = nullptr, *other = nullptr;
    tutti_event* gate = nullptr;
    ASSERT_OK(tutti_stream_create("held", &held));
    ASSERT_OK(tutti_stream_create("other", &other));
    ASSERT_OK(tutti_event_create("gate", 0, &gate));
    if (rank == 1) ASSERT_OK(tutti_stream_wait(held, gate, 0));
    ASSERT_OK(sum(comm, in, first, options, held));
    Ints plain(10, 1);
    tutti_request* request = start(comm, sum_call(plain));
    ASSERT_OK(sum(comm, in, second, options, other));
    EXPECT_OK(tutti_quant_state_destroy(options.state));
    ASSERT_OK(tutti_stream_record(nullptr, gate));

    EXPECT_OK(tutti_stream_destroy(other));
    EXPECT_OK(finish(request));
    EXPECT_OK(tutti_stream_destroy(held));
    EXPECT_OK(tutti_event_destroy(gate));
    EXPECT_EQ(plain, Ints(10, 3));
    EXPECT_TRUE(first == expected && second == expected);
  });
}

TEST(Order, AGraphRepeatsCapturedCallsOnOtherBuffers) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Floats captured(kLong), data = noise(kLong, tutti_comm_rank(comm)), expected = data;
    const std::array<int8_t, 2> codes{1, -3};
    const float captured_scale = 0;
    float scale = 0.5;
    Floats decoded(2);
    const tutti_quant_scales scales{sizeof scales, TUTTI_FLOAT32, 1, &captured_scale};
    tutti_stream* stream = nullptr;
    tutti_graph* graph = nullptr;
    ASSERT_OK(tutti_stream_create(nullptr, &stream));
    ASSERT_OK(tutti_graph_create(nullptr, &graph));
    ASSERT_OK(tutti_graph_begin_capture(graph, &stream, 1));
    // Nothing is issued while capturing, so one rank's mistake is its own.
    if (tutti_comm_rank(comm) == 0) {
      EXPECT_ERROR(sum(comm, captured, captured, always(TUTTI_INT32), stream),
                   TUTTI_ERROR_INVALID_ARGUMENT);
    }
    ASSERT_OK(sum(comm, captured, captured, always(), stream));
    ASSERT_OK(tutti_dequantised_all_reduce(comm, codes.data(), decoded.data(), 2, TUTTI_FLOAT32,
                                           &scales, stream));
    ASSERT_OK(tutti_graph_end_capture(graph));

    const std::array<tutti_binding, 2> bindings{
        {{captured.data(), kLong * sizeof(float), data.data()},
         {&captured_scale, sizeof scale, &scale}}};
    for (int launch = 0; launch < 2; ++launch) {
      ASSERT_OK(tutti_graph_launch(graph, bindings.data(), bindings.size(), stream));
      ASSERT_OK(sum(comm, expected, expected, always()));
    }
    EXPECT_OK(tutti_stream_destroy(stream));
    EXPECT_OK(tutti_graph_destroy(graph));
    EXPECT_TRUE(data == expected);
    EXPECT_EQ(decoded, (Floats{1, -3}));
  });
}

struct Arguments {
  tutti_call_kind kind = TUTTI_ALL_REDUCE;
  Floats in = Floats(3000, 1), out = Floats(3000, -1);
  const void* from = in.data();
  size_t count = 1000;
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;
  tutti_quant_options options = always();

  tutti_status call(tutti_comm* comm) {
    return quantised(comm, kind, from, out.data(), count, dtype, op, options);
  }
};

struct Mistake {
  const char* phrase;
  std::function<void(Arguments&)> make;
  tutti_status status = TUTTI_ERROR_INVALID_ARGUMENT;
};

TEST(Mistakes, OnAllRanksTouchNothingAndLeaveTheCommunicatorUsable) {
  const std::vector<Mistake> mistakes{
      {"input buffer is null", [](auto& a) { a.from = nullptr; }},
      {"overlap", [](auto& a) { a.from = &a.out[1]; }},
      {"negative", [](auto& a) { a.count = SIZE_MAX; }},
      {"negative", [](auto& a) { a.count = size_t{1} << 62; }},
      {"not a tutti_dtype", [](auto& a) { a.dtype = static_cast<tutti_dtype>(99); }},
      {"int32 cannot", [](auto& a) { a.dtype = TUTTI_INT32; }, TUTTI_ERROR_UNSUPPORTED},
      {"\"max\"", [](auto& a) { a.op = TUTTI_MAX; }, TUTTI_ERROR_UNSUPPORTED},
      {"format is float16", [](auto& a) { a.options.format = TUTTI_FLOAT16; }},
      {"at most 4096", [](auto& a) { a.options.block = 4097; }},
      {"unknown", [](auto& a) { a.options.flags = 4; }},
      {"need a state", [](auto& a) { a.options.flags = TUTTI_QUANT_ERROR_FEEDBACK; }},
      {"struct_size", [](auto& a) { a.options.struct_size = 0; }},
  };
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    for (const Mistake& mistake : mistakes) {
      Arguments arguments;
      mistake.make(arguments);
      EXPECT_ERROR(arguments.call(comm), mistake.status, {mistake.phrase});
      EXPECT_EQ(arguments.out, Floats(3000, -1));
      expect_usable(comm);
    }

    const std::array<int8_t, 6> in{};
    Floats scale(3), out(6);
    const auto expect_refusal = [&](const char* phrase, const tutti_quant_scales* scales) {
      EXPECT_ERROR(tutti_dequantised_all_reduce(comm, in.data(), out.data(), 6, TUTTI_FLOAT32,
                                                scales, nullptr),
                   TUTTI_ERROR_INVALID_ARGUMENT, {phrase});
      expect_usable(comm);
    };
    constexpr size_t kSize = sizeof(tutti_quant_scales);
    expect_refusal("is null", nullptr);
    for (const auto& [phrase, scales] : std::vector<std::pair<const char*, tutti_quant_scales>>{
             {"rows of 0 channels", {kSize, TUTTI_FLOAT32, 0, scale.data()}},
             {"rows of 4 channels", {kSize, TUTTI_FLOAT32, 4, scale.data()}},
             {"2 offsets", {kSize, TUTTI_FLOAT32, 3, scale.data(), scale.data(), 2}},
             {"offset buffer is null", {kSize, TUTTI_FLOAT32, 3, scale.data(), nullptr, 1}},
             {"overlap", {kSize, TUTTI_FLOAT32, 1, &out[5]}}}) {
      expect_refusal(phrase, &scales);
    }
  });
}

class ThreeRanks : public ::testing::TestWithParam<std::vector<int>> {};
INSTANTIATE_TEST_SUITE_P(, ThreeRanks,
                         ::testing::Values(std::vector{0, 0, 0}, std::vector{0, 1, 0}));

TEST_P(ThreeRanks, AMistakeOfOneFailsAllAndNamesIt) {
  const std::vector<Mistake> differences{
      {"1001 float32", [](auto& a) { a.count = 1001; }},
      {"1000 bfloat16", [](auto& a) { a.dtype = TUTTI_BFLOAT16; }},
      {"average", [](auto& a) { a.op = TUTTI_AVERAGE; }},
      {"float8_e4m3", [](auto& a) { a.options.format = TUTTI_FLOAT8_E4M3; }},
      {"blocks of 129", [](auto& a) { a.options.block = 129; }},
      {"quantised reduce_scatter", [](auto& a) { a.kind = TUTTI_REDUCE_SCATTER; }},
      {"delayed", [](auto& a) { a.options.flags = TUTTI_QUANT_DELAYED; }},
      {"error feedback", [](auto& a) { a.options.flags = TUTTI_QUANT_ERROR_FEEDBACK; }},
      {"quantised all_reduce", [](auto& a) { a.options.least_bytes = SIZE_MAX; }},
      {"buffer is null", [](auto& a) { a.from = nullptr; }},
  };
  for (const Mistake& difference : differences) {
    SCOPED_TRACE(difference.phrase);
    expect_ranks_pass(on_hosts(GetParam()), [&](tutti_comm* comm) {
      Arguments arguments;
      ASSERT_OK(tutti_quant_state_create(&arguments.options.state));
      if (tutti_comm_rank(comm) == 1) difference.make(arguments);
      const bool plain = &difference == &differences[8];  // a plain call counts as the right one
      const tutti_status status = arguments.call(comm);
      if (arguments.from == nullptr) {
        EXPECT_ERROR(status, TUTTI_ERROR_INVALID_ARGUMENT);
        EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_MISMATCH);
      } else {
        EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, {difference.phrase}, plain ? kAnyRank : 1);
      }
      if (!plain) EXPECT_EQ(arguments.out, Floats(3000, -1));
      EXPECT_OK(tutti_quant_state_destroy(arguments.options.state));
    });
  }
}

TEST(Mistakes, RanksWithOtherChannelsAreToldSo) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const std::vector<int8_t> in(kLong);
    Floats scale(2), out(kLong);
    const size_t channels = 1 + tutti_comm_rank(comm);
    const tutti_quant_scales scales{sizeof scales, TUTTI_FLOAT32, channels, scale.data()};
    EXPECT_ERROR(tutti_dequantised_all_reduce(comm, in.data(), out.data(), kLong, TUTTI_FLOAT32,
                                              &scales, nullptr),
                 TUTTI_ERROR_MISMATCH, {"channels"});
  });
}

TEST(Failures, ACallSkippedOnAFailedStreamFailsThePeers) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Floats data(kLong);
    if (tutti_comm_rank(comm) == 0) {
      EXPECT_ERROR(sum(comm, data, data, always()), TUTTI_ERROR_MISMATCH, {"skipped"}, 1);
      return;
    }
    tutti_stream* stream = nullptr;
    ASSERT_OK(tutti_stream_create(nullptr, &stream));
    ASSERT_OK(tutti_stream_run(
        stream, [](void*) { return TUTTI_ERROR_SYSTEM; }, nullptr, nullptr));
    ASSERT_OK(sum(comm, data, data, always(), stream));
    EXPECT_ERROR(tutti_stream_destroy(stream), TUTTI_ERROR_SYSTEM);
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_MISMATCH);
  });
}

// The victim's input ends early, so it dies half-way through the call's chunks.
TEST(Failures, ARankThatDiesInsideTheCallIsNamed) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0}, std::vector{0, 1, 1}}) {
    const auto exits = run_ranks(on_hosts(hosts), [](tutti_comm* comm) {
      constexpr size_t kBytes = 16 << 20;
      auto* data = static_cast<std::byte*>(map_shared(kBytes));
      if (tutti_comm_rank(comm) == 1) {
        std::signal(SIGSEGV, [](int) { std::raise(SIGKILL); });
        mprotect(data + kBytes / 2, kBytes / 2, PROT_NONE);
      }
      EXPECT_ERROR(quantised(comm, TUTTI_ALL_REDUCE, data, data, kBytes / sizeof(float),
                             TUTTI_FLOAT32, TUTTI_SUM, always()),
                   TUTTI_ERROR_PEER_LOST, {}, 1);
    });
    EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL), Passed()}));
  }
}

}  // namespace
}  // namespace tutti::test
