// Kernels on the real engine: registers, lanes, bits, and memory by address.

#include <cmath>
#include <csignal>
#include <cstring>

#include "engine/recorded.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using namespace program;

using Words = std::vector<uint64_t>;
constexpr Arithmetic kIntSum{TUTTI_INT32, TUTTI_SUM};

uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

Recorded kernel(tutti_comm* comm, unsigned arguments, const std::function<void(Builder&)>& write) {
  return recorded({.name = "k",
                   .kind = TUTTI_KERNEL,
                   .ranks = tutti_comm_size(comm),
                   .arguments = arguments,
                   .only_rank = tutti_comm_rank(comm)},
                  write);
}

tutti_call call_of(const Recorded& program, const Words& arguments) {
  return {.struct_size = sizeof(tutti_call),
          .kind = TUTTI_KERNEL,
          .count = arguments.size(),
          .program = program.get(),
          .arguments = arguments.data()};
}

tutti_status run(tutti_comm* comm, const Words& arguments,
                 const std::function<void(Builder&)>& write) {
  return submit(comm, call_of(kernel(comm, arguments.size(), write), arguments));
}

uint64_t from_rank_0(tutti_comm* comm, const void* pointer) {
  uint64_t address = address_of(pointer);
  EXPECT_OK(tutti_broadcast(comm, &address, 1, TUTTI_UINT64, 0, nullptr));
  return address;
}

TEST(Kernel, ComputesWithRegisters) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    Words out(15);
    EXPECT_OK(run(comm, {address_of(out.data()), 23, 5, 0}, [](Builder& p) {
      const Value a = p.argument(1);
      const Value b = p.argument(2);
      const Variable sum = p.variable();
      p.set(sum, 0);
      const Value before = sum;
      p.repeat(b, [&](Value i) {
        p.when(
            i == 2, [&] { p.set(sum, sum + 100); }, [&] { p.set(sum, sum + i); });
      });
      uint64_t at = 0;
      for (const Value value :
           {a + b, b - a, a * b, a / b, a % b, a & b, a | b, a ^ b, a << b, a >> 1, min(a, b),
            a / p.argument(3), a << (a * b), before, Value(sum)}) {
        p.store(Builder::memory(0, p.argument(0) + 8 * at++), value);
      }
    }));
    EXPECT_EQ(out, (Words{28, ~uint64_t{17}, 115, 4, 3, 5, 23, 18, 736, 11, 5, 0, 0, 0, 108}));
  });
}

TEST(Kernel, LanesThatWaitForEachOtherAdvanceTogether) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    uint64_t trail = 0;
    EXPECT_OK(run(comm, {address_of(&trail)}, [](Builder& p) {
      const Place word = p.flags(1);
      const Variable digits = p.variable();
      p.set(digits, 0);
      p.set_bits({word, 2});
      p.lanes(2, [&](int lane) {
        p.repeat(3, [&](Value) {
          p.wait_bits({word, 1U << lane});
          p.set(digits, digits * 10 + (lane + 1));
          p.set_bits({word, 2U >> lane});
        });
      });
      p.store(Builder::memory(0, p.argument(0)), digits);
    }));
    EXPECT_EQ(trail, 212121);
  });
}

TEST(Kernel, OneThatWaitsHoldsUpNoOtherCall) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int me = tutti_comm_rank(comm);
    const Recorded waiter = kernel(comm, 0, [&](Builder& p) {
      p.wait_bits({Builder::board(me), 3});
    });
    tutti_request* request = start(comm, call_of(waiter, {}));
    EXPECT_OK(run(comm, {}, [&](Builder& p) { p.set_bits({Builder::board(1 - me), 1}); }));
    expect_usable(comm);
    int done = 1;
    EXPECT_OK(tutti_request_test(request, 0.01, &done));
    EXPECT_EQ(done, 0);
    EXPECT_OK(run(comm, {}, [&](Builder& p) { p.set_bits({Builder::board(me), 2}); }));
    EXPECT_OK(finish(request));
    expect_usable(comm);  // the waiter names no sender, so it fails if the other rank has left
  });
}

TEST(Kernel, RacingAccumulationsLoseNothingInAnyMemory) {
  static constexpr size_t kCount = 70'001;  // more than the owner copies at a time
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    for (const bool shared : {false, true}) {
      expect_ranks_pass({.size = 3, .mode = mode}, [&](tutti_comm* comm) {
        Ints ordinary(kCount);
        void* target = ordinary.data();
        if (shared) ASSERT_OK(tutti_alloc(4 * kCount, &target));
        ASSERT_OK(tutti_register(target, 4 * kCount));
        const Ints mine = ascending(kCount, 0);
        EXPECT_OK(run(comm, {from_rank_0(comm, target), address_of(mine.data())}, [](Builder& p) {
          p.repeat(20, [&](Value) {
            p.accumulate(Builder::memory(0, p.argument(0)),
                         Builder::memory(p.rank(), p.argument(1)), 4 * kCount, kIntSum);
          });
        }));
        expect_usable(comm);
        Ints want = mine;
        for (int32_t& value : want) value *= tutti_comm_rank(comm) == 0 ? 60 : 0;
        EXPECT_EQ(std::memcmp(target, want.data(), 4 * kCount), 0);
        EXPECT_OK(shared ? tutti_free(target) : tutti_unregister(target, 4 * kCount));
      });
    }
  }
}

TEST(Kernel, ReachesNoByteOutsideRegisteredMemory) {
  enum Way { past_registered, unregistered, past_allocated, freed };
  for (const Way way : {past_registered, unregistered, past_allocated, freed}) {
    expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
      Words ordinary(3);
      void* target = ordinary.data();
      ASSERT_OK(way >= past_allocated ? tutti_alloc(15, &target) : tutti_register(target, 15));
      const uint64_t address = from_rank_0(comm, target);
      const auto store = [&](uint64_t at) {
        if (tutti_comm_rank(comm) == 0) return tutti_barrier(comm, nullptr);
        const tutti_status status =
            run(comm, {at}, [](Builder& p) { p.store(Builder::memory(0, p.argument(0)), 7); });
        return status != TUTTI_OK ? status : tutti_barrier(comm, nullptr);
      };
      EXPECT_OK(store(address));
      EXPECT_EQ(*static_cast<uint64_t*>(target), tutti_comm_rank(comm) == 0 ? 7 : 0);
      if (way == unregistered) EXPECT_OK(tutti_unregister(target, 15));
      if (way == freed) EXPECT_OK(tutti_free(target));
      expect_usable(comm);
      const bool past = way == past_registered || way == past_allocated;
      EXPECT_ERROR(store(address + (past ? 8 : 0)), TUTTI_ERROR_PROGRAM,
                   {"rank 0's registered memory"});
      if (way != freed) EXPECT_EQ(static_cast<uint64_t*>(target)[1], 0);
    });
  }
}

TEST(Kernel, RanksThatAreThreadsShareOneMapping) {
  expect_ranks_pass({.size = 2, .mode = Mode::threads}, [](tutti_comm* comm) {
    void* mine = nullptr;
    std::array<void*, 2> peers{};
    ASSERT_OK(tutti_alloc(8, &mine));
    ASSERT_OK(tutti_comm_share(comm, mine, 8, peers.data()));
    EXPECT_EQ(address_of(peers[0]), from_rank_0(comm, mine));
  });
}

TEST(Kernel, RegisteredRangesJoinAndSplit) {
  expect_ranks_pass({.size = 1}, [](tutti_comm*) {
    std::vector<char> memory(100);
    char* at = memory.data();
    for (const int start : {60, 0, 20, 40, 10, 25}) EXPECT_OK(tutti_register(at + start, 15));
    EXPECT_ERROR(tutti_unregister(at + 50, 11), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_OK(tutti_unregister(at + 5, 45));
    EXPECT_ERROR(tutti_unregister(at + 4, 2), TUTTI_ERROR_INVALID_ARGUMENT);
    EXPECT_OK(tutti_unregister(at, 5));
    EXPECT_OK(tutti_unregister(at + 50, 5));
    EXPECT_OK(tutti_unregister(at + 60, 15));
    EXPECT_ERROR(tutti_register(reinterpret_cast<void*>(4096), 8), TUTTI_ERROR_INVALID_ARGUMENT,
                 {"not all allocated"});
  });
}

TEST(Kernel, WidensExactly) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    const auto check = [&](tutti_dtype from_type, const auto& from, tutti_dtype to_type,
                           const auto& want) {
      auto got = want;
      got.assign(want.size(), 77);
      EXPECT_OK(run(comm, {}, [&](Builder& p) {
        p.widen(Builder::memory(0, address_of(got.data())), to_type,
                Builder::memory(0, address_of(from.data())), from_type, from.size());
      }));
      EXPECT_EQ(got, want);
    };
    using Halves = std::vector<uint16_t>;
    using Floats = std::vector<float>;
    const std::vector<int8_t> bytes{-128, 0, 1, 127};
    check(TUTTI_INT8, bytes, TUTTI_FLOAT32, Floats{-128, 0, 1, 127});
    check(TUTTI_UINT8, bytes, TUTTI_INT16, Halves{128, 0, 1, 127});
    check(TUTTI_INT8, bytes, TUTTI_FLOAT16, Halves{0xd800, 0, 0x3c00, 0x57f0});
    check(TUTTI_INT8, bytes, TUTTI_BFLOAT16, Halves{0xc300, 0, 0x3f80, 0x42fe});
    check(TUTTI_INT16, Halves{0x8000, 5}, TUTTI_INT32, Ints{-32768, 5});
    check(TUTTI_FLOAT16, Halves{1, 0x3c00, 0xfbff, 0x7c00}, TUTTI_FLOAT32,
          Floats{0x1p-24F, 1, -65504, INFINITY});
    check(TUTTI_BFLOAT16, Halves{0x3f81, 0xc300}, TUTTI_FLOAT32, Floats{0x1.02p0F, -128});
  });
}

TEST(Kernel, ConvertsWithWeightsAtAnyAlignment) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    // A block whose largest value is 127 has a scale of 1, and so holds whole numbers exactly.
    std::vector<float> from(2000);
    for (size_t at = 0; at < from.size(); ++at) from[at] = static_cast<float>(127 - at % 64);
    for (const size_t misalignment : {0, 1}) {
      std::vector<float> got(from.size());
      EXPECT_OK(run(comm, {}, [&](Builder& p) {
        const Place values = Builder::memory(0, address_of(from.data()));
        const Place blocks = p.scratch(4 * kKiB);
        const Place sums = p.scratch(16 * kKiB) + misalignment;
        const size_t count = from.size();
        p.convert(blocks, TUTTI_INT8, values, TUTTI_FLOAT32, count);
        p.convert(sums, TUTTI_FLOAT32, blocks, TUTTI_INT8, count, std::bit_cast<uint32_t>(3.0F));
        p.convert_add(sums, values, TUTTI_FLOAT32, count, std::bit_cast<uint32_t>(-2.0F));
        p.copy(Builder::memory(0, address_of(got.data())), sums, count * sizeof(float));
      }));
      EXPECT_EQ(got, from);
    }
  });
}

TEST(Kernel, RequireFailsTheCallAndExpectDoesNot) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    const auto write = [](Builder& p) {
      p.expect(p.argument(0) == 0, "only a check minds");
      p.require(p.argument(0) < 2, "too many {}");
    };
    EXPECT_OK(run(comm, {1}, write));
    EXPECT_ERROR(submit(comm, call_of(kernel(comm, 1, write), {})), TUTTI_ERROR_INVALID_ARGUMENT,
                 {"takes 1 arguments"});
    EXPECT_ERROR(run(comm, {2}, write), TUTTI_ERROR_PROGRAM, {"too many {}", "kernels_test.cpp:"});
  });
}

TEST(Kernel, NamesTheSenderWhoDiedOrIsSilent) {
  for (const bool dies : {true, false}) {
    const Latch over(1);
    const auto exits = run_ranks({.size = 2}, [&](tutti_comm* comm) {
      if (tutti_comm_rank(comm) == 1) return dies ? void(std::raise(SIGKILL)) : over.wait();
      if (!dies) ASSERT_OK(tutti_comm_set_timeout(comm, 0.1));
      EXPECT_ERROR(run(comm, {},
                       [](Builder& p) {
                         p.wait_bits({Builder::board(0), 1}, 1);
                       }),
                   dies ? TUTTI_ERROR_PEER_LOST : TUTTI_ERROR_TIMEOUT, {"rank 1"}, 1);
      over.count_down();
    });
    EXPECT_EQ(exits[0], Passed());
  }
}

}  // namespace
}  // namespace tutti::test
