// A caller's mistakes: bad arguments, and ranks that disagree.
#include <array>
#include <cmath>
#include <cstdint>

#include "support/calls.hpp"
#include "support/latency.hpp"
#include "support/ranks.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

struct Mistake {
  const char* label;
  tutti_call_kind kind;
  void (*make)(tutti_call&);
};

const void* beyond(const void* address, size_t bytes) {
  return static_cast<const std::byte*>(address) + bytes;
}

// Refused for its arguments, with both buffers as they were.
void expect_refusal(tutti_comm* comm, tutti_call_kind kind, tutti_status status,
                    const std::function<void(tutti_call&)>& spoil) {
  static constexpr std::array<size_t, 9> kCounts{8, 8, 8, 8, 8, 8, 8, 8, 8};
  const Ints in = ascending(64, 1);
  Ints out(64, -1);
  tutti_call call{.struct_size = sizeof call,
                  .kind = kind,
                  .dtype = TUTTI_INT32,
                  .in = in.data(),
                  .out = out.data(),
                  .count = 8,
                  .send_counts = kCounts.data(),
                  .recv_counts = kCounts.data()};
  spoil(call);
  EXPECT_ERROR(submit(comm, call), status);
  tutti_request* request = reinterpret_cast<tutti_request*>(&call);
  EXPECT_ERROR(tutti_start(comm, &call, 1, &request), status);
  EXPECT_EQ(request, nullptr);
  EXPECT_EQ(in, ascending(64, 1));
  EXPECT_EQ(out, Ints(64, -1));
}

TEST(BadArguments, OnAllRanksTouchNothingAndLeaveTheCommunicatorUsable) {
  static constexpr std::array<size_t, 3> kOverlapping{0, 7, 16};
  static constexpr std::array<size_t, 3> kHuge{0, 8, SIZE_MAX - 2};
  const std::vector<Mistake> mistakes{
      {"null in", TUTTI_ALL_REDUCE, [](auto& c) { c.in = nullptr; }},
      {"null out", TUTTI_ALL_GATHER, [](auto& c) { c.out = nullptr; }},
      {"root too high", TUTTI_BROADCAST, [](auto& c) { c.root = 3; }},
      {"negative root", TUTTI_REDUCE, [](auto& c) { c.root = -1; }},
      {"root of gather", TUTTI_GATHER, [](auto& c) { c.root = 3; }},
      {"root of scatter", TUTTI_SCATTER, [](auto& c) { c.root = INT32_MIN; }},
      {"overlap", TUTTI_ALL_REDUCE, [](auto& c) { c.in = beyond(c.out, 31); }},
      {"overlap of blocks", TUTTI_ALL_GATHER, [](auto& c) { c.in = beyond(c.out, 4); }},
      {"overlap of the last block", TUTTI_ALL_TO_ALL, [](auto& c) { c.in = beyond(c.out, 92); }},
      {"overlap of a scatter", TUTTI_REDUCE_SCATTER, [](auto& c) { c.in = beyond(c.out, 4); }},
      {"blocks that collide", TUTTI_ALL_GATHER_V,
       [](auto& c) { c.recv_offsets = kOverlapping.data(); }},
      {"bytes overflow", TUTTI_ALL_REDUCE, [](auto& c) { c.count = SIZE_MAX / 4 + 2; }},
      {"blocks overflow", TUTTI_ALL_GATHER, [](auto& c) { c.count = SIZE_MAX / 12 + 2; }},
      {"offset overflows", TUTTI_ALL_TO_ALL_V, [](auto& c) { c.send_offsets = kHuge.data(); }},
      {"no counts", TUTTI_ALL_GATHER_V, [](auto& c) { c.recv_counts = nullptr; }},
      {"no send counts", TUTTI_REDUCE_SCATTER_V, [](auto& c) { c.send_counts = nullptr; }},
      {"no matrix", TUTTI_ALL_TO_ALL_MATRIX, [](auto& c) { c.send_counts = nullptr; }},
      {"unknown type", TUTTI_BROADCAST, [](auto& c) { c.dtype = tutti_dtype{kDtypeCount}; }},
      {"unknown operation", TUTTI_ALL_REDUCE, [](auto& c) { c.op = tutti_op{-1}; }},
      {"unknown kind", TUTTI_BARRIER, [](auto& c) { c.kind = tutti_call_kind{99}; }},
      {"no struct_size", TUTTI_BARRIER, [](auto& c) { c.struct_size = 0; }},
  };
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    for (const Mistake& mistake : mistakes) {
      SCOPED_TRACE(mistake.label);
      expect_refusal(comm, mistake.kind, TUTTI_ERROR_INVALID_ARGUMENT, mistake.make);
      expect_usable(comm);
    }
  });
}

TEST(BadArguments, EveryUnsupportedOperationIsRefused) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER_V}) {
      for (int pair = 0; pair < kDtypeCount * kOpCount; ++pair) {
        const tutti_dtype dtype{pair / kOpCount};
        const tutti_op op{pair % kOpCount};
        if (is_supported(dtype, op)) continue;
        expect_refusal(comm, kind, TUTTI_ERROR_UNSUPPORTED, [&](tutti_call& call) {
          call.dtype = dtype;
          call.op = op;
        });
      }
    }
    expect_usable(comm);
  });
}

TEST(BadArguments, OfAMessageOrASettingAreLocal) {
  const std::vector<Mistake> mistakes{
      {"peer too high", TUTTI_SEND, [](auto& c) { c.peer = 2; }},
      {"send to anybody", TUTTI_SEND, [](auto& c) { c.peer = TUTTI_ANY_SOURCE; }},
      {"send with any tag", TUTTI_SEND, [](auto& c) { c.tag = TUTTI_ANY_TAG; }},
      {"null in", TUTTI_SEND, [](auto& c) { c.in = nullptr; }},
      {"negative peer", TUTTI_RECV, [](auto& c) { c.peer = -2; }},
      {"negative tag", TUTTI_RECV, [](auto& c) { c.tag = -2; }},
      {"null out", TUTTI_RECV, [](auto& c) { c.out = nullptr; }},
  };
  expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 1) {
      for (const Mistake& mistake : mistakes) {
        SCOPED_TRACE(mistake.label);
        expect_refusal(comm, mistake.kind, TUTTI_ERROR_INVALID_ARGUMENT, mistake.make);
      }
      EXPECT_ERROR(tutti_comm_set_algorithm(comm, "ring"), TUTTI_ERROR_INVALID_ARGUMENT,
                   {"ring", "two_shot"});
      EXPECT_ERROR(tutti_comm_set_algorithm(comm, nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_ERROR(tutti_comm_set_timeout(comm, -1), TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_ERROR(tutti_comm_set_timeout(comm, NAN), TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_OK(tutti_comm_set_timeout(comm, INFINITY));
    }
    expect_usable(comm);
  });
}

TEST(BadArguments, NullHandlesAreRefused) {
  const tutti_call call = barrier_call();
  tutti_comm* child = nullptr;
  tutti_request* request = nullptr;
  size_t count = 0;
  int value = 0;
  for (const tutti_status status :
       {tutti_barrier(nullptr, nullptr),
        tutti_all_reduce(nullptr, &value, &value, 1, TUTTI_INT32, TUTTI_SUM, nullptr),
        tutti_send(nullptr, &value, 1, TUTTI_INT32, 0, 0, nullptr), submit(nullptr, call),
        tutti_start(nullptr, &call, 1, &request), tutti_request_wait(nullptr),
        tutti_request_test(nullptr, 0, &value), tutti_comm_split(nullptr, 0, 0, &child),
        tutti_comm_subgroup(nullptr, &value, 1, &child), tutti_comm_abort(nullptr, nullptr),
        tutti_comm_status(nullptr), tutti_comm_set_timeout(nullptr, 1),
        tutti_comm_history(nullptr, nullptr, &count, nullptr), tutti_unique_id_create(nullptr),
        tutti_unique_id_from_name(nullptr, nullptr)}) {
    EXPECT_EQ(status, TUTTI_ERROR_INVALID_ARGUMENT);
  }
  EXPECT_EQ(tutti_comm_rank(nullptr), -1);
  EXPECT_EQ(tutti_comm_size(nullptr), -1);
  EXPECT_OK(tutti_comm_destroy(nullptr));
  EXPECT_OK(tutti_request_free(nullptr));
}

TEST(BadArguments, OnOneRankFailTheOthersByItsName) {
  const Latch others_have_failed(2);
  expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
    Ints data(10);
    tutti_call call = sum_call(data);
    if (tutti_comm_rank(comm) == 1) {
      call.in = nullptr;
      EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_INVALID_ARGUMENT, {"all_reduce", "null"});
      others_have_failed.wait();
      EXPECT_EQ(submit(comm, sum_call(data)), TUTTI_ERROR_MISMATCH);
    } else {
      EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_MISMATCH, {"rank 1", "all_reduce #1"}, 1);
      others_have_failed.count_down();
    }
  });
}

TEST(BadArguments, ThatCannotBeReadKeepTheirPlaceInTheOrder) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    Ints data(10);
    if (tutti_comm_rank(comm) == 1) {
      tutti_call call = sum_call(data);
      call.struct_size = 0;
      EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_INVALID_ARGUMENT, {"struct_size"});
    }
    EXPECT_ERROR(submit(comm, sum_call(data)), TUTTI_ERROR_MISMATCH);
  });
}

// Of four ranks, `odd` makes another call than the rest. Nobody leaves before all have failed, so
// no rank learns of it from another's exit.
void expect_mismatch(const Case& usual, const Case& unusual, int odd, const Latency& latency) {
  const Latch ready(4);
  const Latch failed(4);
  expect_ranks_pass({.size = 4, .limit = kPromptly}, [&](tutti_comm* comm) {
    const bool is_odd = tutti_comm_rank(comm) == odd;
    const Trial trial(comm, is_odd ? unusual : usual);
    expect_usable(comm);
    ready.arrive_and_wait();
    latency.cause();
    const tutti_status status = trial.run();
    latency.effect();
    EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH,
                 {"rank " + std::to_string(odd), odd == 0 ? "ranks 1-3" : "ranks 0-2", "#2",
                  "Last calls", "all_gather #1"},
                 odd)
        << usual << " against " << unusual;
    failed.arrive_and_wait();
    EXPECT_ERROR(tutti_comm_status(comm), TUTTI_ERROR_MISMATCH);
    EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_MISMATCH);
  });
}

TEST(BadArguments, ANullPlaceForAResultFailsTheOthersToo) {
  const std::vector<std::function<tutti_status(tutti_comm*)>> mistakes{
      [](auto* comm) { return tutti_comm_split(comm, 0, 0, nullptr); },
      [](auto* comm) { return tutti_comm_share(comm, nullptr, 0, nullptr); },
      [](auto* comm) {
        const tutti_call call = barrier_call();
        return tutti_start(comm, &call, 1, nullptr);
      }};
  for (const auto& mistake : mistakes) {
    expect_ranks_pass({.size = 2, .limit = kPromptly}, [&](tutti_comm* comm) {
      if (tutti_comm_rank(comm) == 1) EXPECT_ERROR(mistake(comm), TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_MISMATCH, {"rank 1", "is null"}, 1);
    });
  }
}

TEST(Disagreement, OnAnyArgumentFailsEveryRankAndNamesTheOddOne) {
  const Latency latency("a mismatch");
  int odd = 0;
  for (const size_t count : {0, 2, 3000, 100'000}) {
    for (const auto& [usual, unusual] : std::vector<std::pair<Case, Case>>{
             {{.count = count}, {.count = count + 1}},
             {{.count = count, .memory = Memory::shared},
              {.count = 200'000, .memory = Memory::shared}},
             {{.count = count}, {.count = count, .dtype = TUTTI_INT32}},
             {{.count = count}, {.count = count, .op = TUTTI_MAX}},
             {{.count = count}, {.kind = TUTTI_ALL_GATHER, .count = count}},
             {{TUTTI_BROADCAST, count}, {.kind = TUTTI_BROADCAST, .count = count, .seed = 1}},
             {{TUTTI_REDUCE, count}, {.kind = TUTTI_REDUCE, .count = count, .seed = 2}},
             {{TUTTI_SCATTER, count}, {TUTTI_GATHER, count}}}) {
      expect_mismatch(usual, unusual, odd, latency);
      odd = 3 - odd;
    }
    odd = 3 - odd;
  }
}

TEST(Disagreement, OnOneUnevenCountFailsEveryRank) {
  for (const tutti_call_kind kind :
       {TUTTI_ALL_GATHER_V, TUTTI_REDUCE_SCATTER_V, TUTTI_ALL_TO_ALL_V, TUTTI_ALL_TO_ALL_MATRIX}) {
    for (const size_t count : {1, 30'000}) {
      expect_ranks_pass({.size = 3, .limit = kPromptly}, [&](tutti_comm* comm) {
        // Rank 2 alone thinks that nothing goes to or comes from rank 0.
        std::vector<size_t> counts(9, count);
        const std::vector<size_t> even = counts;
        if (tutti_comm_rank(comm) == 2) counts[kind == TUTTI_ALL_TO_ALL_MATRIX ? 2 : 0] = 0;
        const Ints in(3 * count);
        Ints out(3 * count);
        const tutti_call call{.struct_size = sizeof call,
                              .kind = kind,
                              .dtype = TUTTI_INT32,
                              .in = in.data(),
                              .out = out.data(),
                              .send_counts = (kind == TUTTI_ALL_TO_ALL_V ? even : counts).data(),
                              .recv_counts = counts.data()};
        EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_MISMATCH, {"rank 2"})
            << Case{.kind = kind, .count = count};
      });
    }
  }
}

TEST(Disagreement, OnTheForcedAlgorithmIsAMismatch) {
  expect_ranks_pass({.size = 3, .limit = kPromptly}, [](tutti_comm* comm) {
    const auto choices = tutti_comm_host(comm, 2) == 0 ? std::array{"two_shot", "packets"}
                                                       : std::array{"doubling", "direct"};
    ASSERT_OK(tutti_comm_set_algorithm(comm, choices[tutti_comm_rank(comm) % 2]));
    EXPECT_ERROR(Trial(comm, {.count = 5000}).run(), TUTTI_ERROR_MISMATCH, {"rank 1"}, 1);
  });
}

TEST(Disagreement, OnAMessageFailsItsReceiveAndOverrunsNothing) {
  for (const size_t count : {4, 300'000}) {
    for (const bool too_long : {true, false}) {
      const Latch received(1);
      expect_ranks_pass({.size = 2, .limit = kPromptly}, [&](tutti_comm* comm) {
        Ints data(count, tutti_comm_rank(comm));
        if (tutti_comm_rank(comm) == 0) {
          const tutti_status status = submit(comm, send_call(data, 1, 0));
          if (status != TUTTI_OK) EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH);
          received.wait();
          return;
        }
        tutti_call call = recv_call(data, 0, 0);
        if (too_long) --call.count;
        if (!too_long) call.dtype = TUTTI_FLOAT32;
        EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_MISMATCH, {"rank 0"});
        if (too_long) EXPECT_EQ(data.back(), 1);
        received.count_down();
      });
    }
  }
}

}  // namespace
}  // namespace tutti::test
