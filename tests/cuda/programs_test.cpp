// Users' programs.

#include "check/programs.hpp"

#include "cuda/gpu.hpp"

namespace tutti::test {
namespace {

using program::Range;
using program::Slices;

/// Its copies span the ranks' slices, and its steps depend on each other with no wait between them.
void ring_sum(Builder& p) {
  const int ranks = p.size();
  const int previous = (p.rank() + ranks - 1) % ranks;
  const int steps = 2 * ranks - 1;
  p.for_chunks(p.bytes(), p.slot_bytes(), [&](Value at, Value bytes) {
    const Slices slices(bytes, ranks);
    const Value earlier = at / p.slot_bytes() * steps;
    for (int step = 0; step < steps; ++step) {
      const Range slice = slices[(p.rank() + 2 * ranks - step) % ranks];
      const Place mine = p.input() + at + slice.at;
      const Place offered = Builder::stage(p.rank()) + slice.at;
      const Place received = Builder::stage(previous) + slice.at;
      if (step > 0) p.wait(previous, 0, earlier + step);
      if (step > 0 && step < ranks) {
        p.reduce({offered}, {received, mine}, slice.bytes);
      } else {
        p.copy(offered, step == 0 ? mine : received, slice.bytes);
      }
      p.signal(0);
    }
    p.copy(p.output() + at, Builder::stage(p.rank()), bytes);
    p.wait((p.rank() + 1) % ranks, 0, earlier + steps);
  });
}

/// Lanes that wait for each other, bits, words, packets, scratch, accumulations and a widening.
void every_instruction(Builder& p) {
  const int me = p.rank();
  const auto word = [](int owner, int sender) { return Builder::board(owner) + 8 * sender; };
  const Place wide = p.scratch(4 * 8192);
  const Place widened = p.flags(1);
  p.store(Builder::packet(me) + 3, p.bytes() + me);
  p.widen(Builder::stage(me), TUTTI_INT32, p.input(), TUTTI_INT16, p.bytes() / 4);
  p.agree();
  p.lanes(p.size() + 1, [&](int lane) {
    if (lane == p.size()) {
      p.widen(wide, TUTTI_INT32, p.input(), TUTTI_INT8, p.bytes() / 4);
      p.set_bits({widened, (1U << p.size()) - 1});
      return;
    }
    p.wait_bits({widened, 1U << lane});
    p.accumulate(Builder::stage(lane), wide, p.bytes());
    p.set_bits({word(lane, me), 1});
    p.wait_bits({word(me, lane), 1}, lane);
  });
  p.copy(p.output(), Builder::stage(me), p.bytes());
  p.store(p.output(), p.load(Builder::packet((me + 1) % p.size()) + 3) * 3);
}

TEST_P(EveryLayout, AUsersProgramRunsWhenNamedOrRegistered) {
  // In a longer ring, other processes order the network thread's reads, unseen by ThreadSanitizer.
  const int size = GetParam() == Layout::hosts ? 2 : 3;
  expect_gpus_pass({GetParam(), size}, [](Gpu& gpu) {
    const Owned ring = record({.name = "ring", .ranks = gpu.size}, ring_sum);
    for (const size_t count : {0, 50, 60'001}) {
      ASSERT_TRUE(gpu.gives_right_result({.count = count, .dtype = TUTTI_INT32}, ring.get()));
    }
    const Owned faulty = record({.name = "faulty", .ranks = gpu.size},
                                [](Builder& p) { p.require(p.bytes() != 8, "eight is too many"); });
    ASSERT_OK(tutti_comm_register_program(gpu.comm, faulty.get(), 8, 8));
    ASSERT_TRUE(gpu.gives_right_result({.count = 3, .dtype = TUTTI_INT32}));
    ASSERT_OK(tutti_barrier(gpu.comm, nullptr));
    EXPECT_ERROR(gpu.finish(gpu.sum(gpu.upload(Ints(2)), 2)), TUTTI_ERROR_PROGRAM,
                 {"\"faulty\"", "programs_test.cpp", "eight is too many"});
  });
}

TEST_P(EveryLayout, EveryInstructionMeansWhatItDoesOnTheCpu) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    const Owned program =
        record({.name = "all", .ranks = gpu.size, .own_result = true}, every_instruction);
    for (const size_t count : {8, 8192, 100}) {
      Ints in = ascending(count, 77 * gpu.rank);
      for (int32_t& value : in) value = static_cast<int32_t>(value * 2654435761U);
      Ints expected(count);
      tutti_call call = sum_call(expected);
      call.in = in.data();
      call.program = program.get();
      ASSERT_OK(submit(gpu.comm, call));
      call.in = gpu.upload(in);
      call.out = gpu.upload(Ints(count));
      ASSERT_OK(gpu.finish(gpu.submit({call})));
      EXPECT_TRUE(gpu.download(static_cast<int32_t*>(call.out), count) == expected) << count;
    }
  });
}

TEST(CudaPrograms, EveryWideningGivesTheCpusBits) {
  expect_gpus_pass({.size = 1}, [](Gpu& gpu) {
    constexpr size_t kCount = 65536;
    const std::vector<std::pair<tutti_dtype, std::vector<tutti_dtype>>> widenings = {
        {TUTTI_INT8, {TUTTI_INT16, TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32}},
        {TUTTI_UINT8, {TUTTI_INT32, TUTTI_FLOAT16}},
        {TUTTI_INT16, {TUTTI_FLOAT32}},
        {TUTTI_FLOAT16, {TUTTI_FLOAT32}},
        {TUTTI_BFLOAT16, {TUTTI_FLOAT32}}};
    Ints in(kCount);
    for (uint32_t i = 0; i < kCount / 2; ++i)
      in[i] = static_cast<int32_t>(2 * i | (2 * i + 1) << 16);
    const int32_t* on_device = gpu.upload(in);
    for (const auto& widening : widenings) {
      for (const tutti_dtype to : widening.second) {
        const Owned program =
            record({.name = "widen", .ranks = 1, .own_result = true},
                   [&](Builder& p) { p.widen(p.output(), to, p.input(), widening.first, kCount); });
        Ints expected(kCount);
        tutti_call call = sum_call(expected);
        call.in = in.data();
        call.program = program.get();
        ASSERT_OK(submit(gpu.comm, call));
        call.in = on_device;
        call.out = gpu.upload(Ints(kCount));
        ASSERT_OK(gpu.finish(gpu.submit({call})));
        EXPECT_TRUE(gpu.download(static_cast<int32_t*>(call.out), kCount) == expected)
            << name_of(widening.first) << " to " << name_of(to);
      }
    }
  });
}

TEST_P(EveryLayout, OnlyThreadsOnOneCardReachEachOthersBuffers) {
  expect_gpus_pass({GetParam()}, [](Gpu& gpu) {
    const Owned pull =
        record({.name = "pull", .kind = TUTTI_ALL_GATHER, .ranks = gpu.size, .maps_buffers = true},
               [](Builder& p) {
                 p.agree();
                 for (int rank = 0; rank < p.size(); ++rank)
                   p.copy(p.output() + p.bytes() * rank, Builder::input(rank), p.bytes());
                 p.signal(0);
                 p.wait_all(0, 1);
               });
    const Case gather{.kind = TUTTI_ALL_GATHER, .count = 9000};
    if (GetParam() == Layout::threads) {
      EXPECT_TRUE(gpu.gives_right_result(gather, pull.get()));
    } else {
      EXPECT_ERROR(gpu.submit({{.kind = TUTTI_ALL_GATHER, .program = pull.get()}}),
                   TUTTI_ERROR_UNSUPPORTED, {"maps buffers"});
    }
    ASSERT_OK(tutti_comm_register_program(gpu.comm, pull.get(), 0, SIZE_MAX));
    EXPECT_TRUE(gpu.gives_right_result(gather));
  });
}

TEST(CudaPrograms, WaitsThatDependOnDataAreRefusedOnlyBetweenProcessesOnACard) {
  for (const Layout layout : {Layout::threads, Layout::processes}) {
    expect_gpus_pass({layout, 2}, [&](Gpu& gpu) {
      const Owned program =
          record({.name = "curious", .ranks = 2, .own_result = true}, [](Builder& p) {
            p.repeat(p.load(p.input()) % 8, [&](Value round) {
              p.signal(0);
              p.wait_all(0, round + 1);
              p.store(p.output(), round);
            });
          });
      int32_t* data = gpu.upload(Ints{5, 0});
      const tutti_status status = gpu.finish(gpu.submit(
          {{.dtype = TUTTI_INT32, .in = data, .out = data, .count = 2, .program = program.get()}}));
      if (layout == Layout::processes) {
        EXPECT_ERROR(status, TUTTI_ERROR_UNSUPPORTED,
                     {"\"curious\"", "programs_test.cpp", "depend on data"});
      } else {
        EXPECT_OK(status);
        EXPECT_EQ(gpu.download(data, 2), (Ints{4, 0}));
      }
      EXPECT_TRUE(gpu.gives_right_result({.count = 4}));
    });
  }
}

// The late rank has never seen the program, and may be the first to read its peer's report.
TEST(CudaPrograms, AFaultIsNamedOnARankThatHasYetToMakeTheCall) {
  const Latch drained(1);
  const Latch heard(1);
  expect_gpus_pass({Layout::threads, 2}, [&](Gpu& gpu) {
    ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
    if (gpu.rank == 1) {
      drained.wait();
      EXPECT_ERROR(tutti_comm_status(gpu.comm), TUTTI_ERROR_PROGRAM, {"\"early\"", "not eight"}, 0);
      return heard.count_down();
    }
    const Owned early = record({.name = "early", .ranks = 2, .own_result = true},
                               [](Builder& p) { p.require(p.bytes() != 8, "not eight"); });
    int32_t* data = gpu.upload(Ints(2));
    EXPECT_OK(gpu.submit(
        {{.dtype = TUTTI_INT32, .in = data, .out = data, .count = 2, .program = early.get()}}));
    cuda::runtime().synchronize(gpu.cuda_stream);
    drained.count_down();
    heard.wait();
  });
}

TEST(CudaPrograms, AFaultyOneFailsTheCallAndNotTheDevice) {
  struct Faulty {
    std::function<void(Builder&)> write;
    tutti_status status;
    std::string phrase;
  };
  const std::vector<Faulty> programs = {
      {[](Builder& p) { p.copy(p.output() + 4, p.input(), p.bytes()); }, TUTTI_ERROR_PROGRAM,
       "16 bytes at 4 of rank 0's output"},
      {[](Builder& p) { p.wait(p.bytes(), 0, 1); }, TUTTI_ERROR_PROGRAM, "a rank"},
      {[](Builder& p) { p.repeat_while([&] { return p.bytes() != 0; }, [] {}); },
       TUTTI_ERROR_TIMEOUT, "its program"},
      {[](Builder& p) { p.store(Builder::memory(0, 4096), 1); }, TUTTI_ERROR_UNSUPPORTED,
       "by its address"},
      {[](Builder& p) { p.copy(p.scratch(8 << 20), p.input(), 4); }, TUTTI_ERROR_UNSUPPORTED,
       "scratch"},
      {[](Builder& p) {
         for (int i = 0; i < 3000; ++i) p.signal(0);
       },
       TUTTI_ERROR_UNSUPPORTED, "shared memory"}};
  for (const Faulty& faulty : programs) {
    expect_gpus_pass({.size = 1}, [&](Gpu& gpu) {
      const Owned program =
          record({.name = "faulty", .ranks = 1, .own_result = true}, faulty.write);
      int32_t* data = gpu.upload(Ints(4, 7));
      ASSERT_OK(tutti_comm_attach_cuda(gpu.comm));
      ASSERT_OK(tutti_comm_set_timeout(gpu.comm, 0.05));
      EXPECT_ERROR(gpu.finish(gpu.submit({{.dtype = TUTTI_INT32,
                                           .in = data,
                                           .out = data,
                                           .count = 4,
                                           .program = program.get()}})),
                   faulty.status, {faulty.phrase});
      EXPECT_EQ(gpu.download(data, 4), Ints(4, 7));
    });
  }
}

}  // namespace
}  // namespace tutti::test
