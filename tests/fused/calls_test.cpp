// Callbacks fused with collectives, and the order and mistakes of all fused calls.
#include <tutti/quantised.h>

#include "fused/operands.hpp"

namespace tutti::test {
namespace {

void try_every_source_and_sink(const Comm& comm) {
  const bool one_host = tutti_comm_host(comm.get(), comm.size() - 1) == 0;
  for (const tutti_call_kind kind : kKinds) {
    for (const size_t tile_rows : {0, 1, 4, 99}) {
      for (int form = 0; form < 6; ++form) {
        Callbacks user(comm, kind, tile_rows);
        Ints out(user.seen.size());
        Ints expected(out.size());
        tutti_call plain{sizeof plain, kind, TUTTI_INT32, TUTTI_MAX, 0, user.in.data()};
        plain.out = expected.data();
        plain.count = Callbacks::kRows * Callbacks::kLength;
        ASSERT_OK(submit(comm.get(), plain));
        // Ranks need not take the same form.
        const int mine = (form + comm.rank()) % 6;
        if (mine % 2 == 0) user.call.produce = nullptr, user.call.in = user.in.data();
        if (mine / 2 != 0) user.call.out = out.data();
        if (mine / 2 == 1) user.call.consume = nullptr;
        ASSERT_OK(tutti_submit_tiled(comm.get(), &user.call, nullptr));
        if (user.call.out != nullptr) EXPECT_EQ(out, expected);
        if (user.call.consume != nullptr) EXPECT_EQ(user.seen, expected);
        if (one_host) EXPECT_TRUE(user.shared);
      }
    }
  }
}

TEST(TiledCalls, GiveWhatThePlainCollectiveDoes) {
  on_ranks({3}, try_every_source_and_sink);
  on_ranks(kTwoHosts, try_every_source_and_sink);
}

TEST(TiledCalls, LetATileTravelWhileTheNextIsProduced) {
  const Latch arrived(1);
  on_ranks({}, [&](const Comm& comm) {
    // Rank 0 stays in its second tile until rank 1 has been shown the sum of the first.
    int32_t out[2] = {};
    const int32_t in[2] = {5, 5};
    tutti_tiled_call call{sizeof call, TUTTI_ALL_REDUCE, TUTTI_INT32, TUTTI_SUM, 2, 1, 1};
    call.out = out;
    call.context = const_cast<Latch*>(&arrived);
    if (comm.rank() == 0) {
      call.produce = [](void* latch, size_t first, size_t, void* tile) {
        if (first == 1) static_cast<Latch*>(latch)->wait();
        *static_cast<int32_t*>(tile) = 2;
        return TUTTI_OK;
      };
    } else {
      call.in = in;
      call.consume = [](void* latch, size_t, size_t, const void*) {
        static_cast<Latch*>(latch)->count_down();
        return TUTTI_OK;
      };
    }
    EXPECT_OK(tutti_submit_tiled(comm.get(), &call, nullptr));
    EXPECT_EQ(out[0] + out[1], 14);
  });
}

// Order

TEST(FusedCalls, HoldOnePlaceInTheOrder) {
  on_ranks({}, [](const Comm& comm) {
    // The ranks let their streams run in opposite orders, and the first call has yet to measure.
    const Stream streams[2];
    Gate gate(streams[comm.rank()]);
    Problem first(TUTTI_ALL_REDUCE, comm, {20, 3, 4, 7});
    Problem second(TUTTI_ALL_GATHER, comm, {20, 3, 4, 5});
    Ints data{1};
    EXPECT_OK(fuse(TUTTI_ALL_REDUCE, comm, first.product, streams[0].get()));
    tutti_request* between = start(comm.get(), sum_call(data));
    EXPECT_OK(fuse(TUTTI_ALL_GATHER, comm, second.product, streams[1].get()));
    if (comm.rank() == 1) EXPECT_OK(finish(std::exchange(between, nullptr)));
    gate.open();
    for (const Stream& stream : streams) EXPECT_OK(sync(stream));
    if (between != nullptr) EXPECT_OK(finish(between));
    EXPECT_EQ(data, Ints{2});
    EXPECT_TRUE(first.out == first.expected() && second.out == second.expected());
  });
}

TEST(FusedCalls, TakeTheResultOfAnEarlierCollectiveAsTheirOperand) {
  on_ranks({}, [](const Comm& comm) {
    expect_right(TUTTI_ALL_REDUCE, comm, {1, 1, 1});  // a first call would wait in order to measure
    // Runs `use` while rank 1's `wanted` is still on its way into `operand`.
    const auto while_arriving = [&](void* operand, const void* wanted, size_t bytes, auto use) {
      if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(30));
      tutti_request* earlier = start(comm.get(), {.struct_size = sizeof(tutti_call),
                                                  .kind = TUTTI_BROADCAST,
                                                  .dtype = TUTTI_UINT8,
                                                  .root = 1,
                                                  .in = wanted,
                                                  .out = operand,
                                                  .count = bytes});
      EXPECT_OK(use());
      EXPECT_OK(finish(earlier));
    };

    const std::array<float, 1> three{3};
    float a = 0, weight = 2, product = 0;
    while_arriving(&a, three.data(), sizeof a, [&] {
      const tutti_product p{sizeof p, TUTTI_FLOAT32, 0, 1, 1, 1, &a, &weight, 0, nullptr, &product};
      return tutti_matmul_all_reduce(comm.get(), &p, nullptr);
    });
    EXPECT_EQ(product, 12);

    const int8_t five = 5;
    int8_t code = 0;
    float sum = 0;
    while_arriving(&code, &five, sizeof code, [&] {
      const tutti_quant_scales scales{sizeof scales, TUTTI_FLOAT32, 1, &weight};
      return tutti_dequantised_all_reduce(comm.get(), &code, &sum, 1, TUTTI_FLOAT32, &scales,
                                          nullptr);
    });
    EXPECT_EQ(sum, 20);
  });
}

TEST(FusedCalls, AreCapturedAndRebound) {
  on_ranks({}, [](const Comm& comm) {
    Problem fused(TUTTI_REDUCE_SCATTER, comm, {6, 3, 4, 2});
    Problem local(TUTTI_ALL_REDUCE, 0, 1, {6, 3, 4});
    int released = 0;
    fused.product.context = &released;
    fused.product.release = [](void* count) { ++*static_cast<int*>(count); };
    {
      const Stream stream;
      Graph graph;
      graph.capture({stream}, [&] {
        if (comm.rank() == 0) {
          EXPECT_ERROR(tutti_matmul_all_reduce(comm.get(), nullptr, stream.get()), kBad);
        }
        EXPECT_OK(fuse(TUTTI_REDUCE_SCATTER, comm, fused.product, stream.get()));
        EXPECT_OK(tutti_matmul(&local.product, stream.get()));
      });
      Bytes moved[2] = {fused.out, local.out};
      graph.launch({}, {{fused.out.data(), fused.out.size(), moved[0].data()},
                        {local.out.data(), local.out.size(), moved[1].data()}});
      EXPECT_TRUE(moved[0] == fused.expected() && fused.out != moved[0]);
      EXPECT_TRUE(moved[1] == local.expected() && local.out != moved[1]);
      graph.launch();
      EXPECT_TRUE(fused.out == moved[0]);
      EXPECT_EQ(released, 0);
    }
    EXPECT_EQ(released, 1);
    expect_usable(comm.get());
  });
}

// Mistakes

TEST(FusedMistakes, OnAllRanksLeaveTheCommunicatorUsable) {
  on_ranks({}, [](const Comm& comm) {
    Problem problem(TUTTI_REDUCE_SCATTER, comm, {2, 3, 4});
    const Bytes untouched = problem.out;
    const auto refuses = [&](const char* phrase, auto spoil) {
      tutti_product product = problem.product;
      spoil(product);
      EXPECT_ERROR(fuse(TUTTI_REDUCE_SCATTER, comm, product), kBad, {phrase});
    };
    refuses("struct_size", [](auto& p) { p.struct_size = 0; });
    refuses("equal shares", [](auto& p) { p.m = 3; });
    refuses("negative", [](auto& p) { p.k = -1; });
    refuses("`weight` is null", [](auto& p) { p.weight = nullptr; });
    refuses("weight_stride", [](auto& p) { p.weight_stride = 3; });
    refuses("overlaps `a`", [&](auto& p) { p.out = &problem.a[4]; });
    refuses("aligned", [&](auto& p) { p.a = &problem.a[1]; });
    refuses("gathers", [](auto& p) { p.gathered = p.out; });
    EXPECT_EQ(problem.out, untouched);

    Callbacks user(comm, TUTTI_ALL_REDUCE, 2);
    const auto refuses_tiled = [&](const char* phrase, auto spoil) {
      tutti_tiled_call call = user.call;
      spoil(call);
      EXPECT_ERROR(tutti_submit_tiled(comm.get(), &call, nullptr), kBad, {phrase});
    };
    refuses_tiled("broadcast", [](auto& c) { c.kind = TUTTI_BROADCAST; });
    refuses_tiled("Choose one", [&](auto& c) { c.in = user.in.data(); });
    refuses_tiled("`produce` are both null", [](auto& c) { c.produce = nullptr; });
    refuses_tiled("`consume` are both null", [](auto& c) { c.consume = nullptr; });
    refuses_tiled("memory", [](auto& c) { c.rows = -1; });
    refuses_tiled("tutti_op", [](auto& c) { c.op = static_cast<tutti_op>(99); });
    EXPECT_EQ(user.visits, 0);

    for (const int visit : {1, 3, 5, 12}) {
      user.visits = 0;
      user.fails_at = visit;
      EXPECT_ERROR(tutti_submit_tiled(comm.get(), &user.call, nullptr), TUTTI_ERROR_SYSTEM,
                   {"the disk is full"});
    }
    expect_usable(comm.get());
  });
}

TEST(FusedMistakes, OnOneRankReachItsPeer) {
  on_ranks({}, [](const Comm& comm) {
    Problem problem(TUTTI_ALL_REDUCE, comm, {2, 3, 4});
    if (comm.rank() == 1) problem.product.a = nullptr;
    EXPECT_ERROR(fuse(TUTTI_ALL_REDUCE, comm, problem.product),
                 comm.rank() == 1 ? kBad : TUTTI_ERROR_MISMATCH, {"`a` is null"});
    tutti_barrier(comm.get(), nullptr);
  });
  for (const bool on_stream : {false, true}) {
    on_ranks({}, [&](const Comm& comm) {
      const Stream stream;
      Callbacks user(comm, TUTTI_REDUCE_SCATTER, 1);
      if (comm.rank() == 1) user.fails_at = 12;
      if (on_stream) user.thread.reset();
      tutti_status status =
          tutti_submit_tiled(comm.get(), &user.call, on_stream ? stream.get() : nullptr);
      if (on_stream) status = sync(stream);
      EXPECT_ERROR(status, comm.rank() == 1 ? TUTTI_ERROR_SYSTEM : TUTTI_ERROR_MISMATCH,
                   {"the disk is full"});
      tutti_barrier(comm.get(), nullptr);
    });
  }
}

TEST(FusedMistakes, IncludeShapesThatMakeTheSameCount) {
  for (const Shape other : {Shape{8, 3, 4}, Shape{4, 3, 8, 2}}) {
    on_ranks({}, [&](const Comm& comm) {
      expect_right(TUTTI_ALL_REDUCE, comm, {1, 1, 1});
      const Problem problem(TUTTI_ALL_REDUCE, comm, comm.rank() == 0 ? Shape{4, 3, 8} : other);
      EXPECT_ERROR(fuse(TUTTI_ALL_REDUCE, comm, problem.product), TUTTI_ERROR_MISMATCH,
                   {"another shape", "matmul_all_reduce (m "});
    });
  }
}

TEST(FusedMistakes, IncludeShapesThatAShortDigestWouldConfuse) {
  for (const Job& job : {Job{}, kTwoHosts}) {
    on_ranks(job, [](const Comm& comm) {
      const size_t rows = comm.rank() == 0 ? 1 : 19;
      Ints data(304);
      tutti_tiled_call call{sizeof call, TUTTI_ALL_REDUCE,   TUTTI_INT32, TUTTI_SUM,
                            rows,        data.size() / rows, 10000};
      call.in = call.out = data.data();
      EXPECT_ERROR(tutti_submit_tiled(comm.get(), &call, nullptr), TUTTI_ERROR_MISMATCH,
                   {"another shape"});
    });
  }
}

}  // namespace
}  // namespace tutti::test
