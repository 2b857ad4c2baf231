// Users' collectives on the real engine.

#include <cfenv>

#include "algorithms/catalog.hpp"
#include "engine/executable.hpp"
#include "engine/recorded.hpp"
#include "support/ranks.hpp"
#include "support/trial.hpp"

namespace tutti::test {
namespace {

using namespace program;

void staged_all_reduce(Builder& p) {
  p.for_chunks(p.bytes(), p.slot_bytes(), [&](Value at, Value bytes) {
    const Value round = at / p.slot_bytes() + 1;
    p.copy(Builder::stage(p.rank()), p.input() + at, bytes);
    p.signal(0);
    p.wait_all(0, round);
    std::vector<Place> parts;
    parts.reserve(p.size());
    for (int rank = 0; rank < p.size(); ++rank) parts.push_back(Builder::stage(rank));
    p.reduce({p.output() + at}, parts, bytes);
    p.signal(1);
    p.wait_all(1, round);
  });
}

void mapped_all_gather(Builder& p) {
  p.agree();
  p.lanes(p.size(), [&](int rank) {
    p.copy(p.output() + p.bytes() * rank, Builder::input(rank), p.bytes());
  });
  p.signal(0);
  p.wait_all(0, 1);
}

std::string last_algorithm(tutti_comm* comm) { return history(comm).back().algorithm; }

tutti_status launch(tutti_comm* comm, const Recorded& program, Ints& data) {
  tutti_call call = sum_call(data);
  call.program = program.get();
  return submit(comm, call);
}

TEST(UserCollective, RunsDirectlyAsARequestOnAStreamAndInAGraph) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    tutti_stream* stream = nullptr;
    tutti_graph* graph = nullptr;
    ASSERT_OK(tutti_stream_create("s", &stream));
    ASSERT_OK(tutti_graph_create("g", &graph));
    for (uint32_t way = 0; way < 4; ++way) {
      const Trial trial(comm, {.count = 100'003, .in_place = way % 2 == 0, .seed = way});
      tutti_call call = trial.call();
      Recorded program = recorded({.name = "mine", .ranks = 3}, staged_all_reduce);
      call.program = program.get();
      if (way == 0) EXPECT_OK(submit(comm, call));
      if (way == 1) EXPECT_OK(finish(start(comm, call)));
      if (way == 2) EXPECT_OK(tutti_submit(comm, &call, 1, stream));
      if (way == 3) EXPECT_OK(tutti_graph_add_calls(graph, comm, &call, 1, nullptr));
      program.reset();
      if (way == 3) EXPECT_OK(tutti_graph_launch(graph, nullptr, 0, stream));
      EXPECT_OK(tutti_stream_synchronize(stream));
      EXPECT_TRUE(trial.verify());
      EXPECT_EQ(last_algorithm(comm), "user");
    }
    EXPECT_OK(tutti_graph_destroy(graph));
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

TEST(UserCollective, ServesUnchangedCallersWithinItsRange) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const Recorded program = recorded({.name = "mine", .ranks = 2}, staged_all_reduce);
    ASSERT_OK(tutti_comm_register_program(comm, program.get(), 400, 800));
    const auto is_users = [&](const Case& c) {
      EXPECT_TRUE(gives_right_result(comm, c));
      return last_algorithm(comm) == "user";
    };
    EXPECT_FALSE(is_users({.count = 99}));
    EXPECT_TRUE(is_users({.count = 100}));
    EXPECT_TRUE(is_users({.count = 200, .op = TUTTI_MAX}));
    EXPECT_FALSE(is_users({.count = 201}));
    EXPECT_FALSE(is_users({.count = 100, .op = TUTTI_AVERAGE}));
    EXPECT_FALSE(is_users({.kind = TUTTI_REDUCE, .count = 100}));
    ASSERT_OK(tutti_comm_set_algorithm(comm, "one_shot"));
    EXPECT_FALSE(is_users({.count = 100}));
  });
}

TEST(UserCollective, OneThatMapsBuffersGivesWayUnlessAllAreShared) {
  expect_ranks_pass({.size = 3}, [](tutti_comm* comm) {
    const Recorded program =
        recorded({.name = "pull", .kind = TUTTI_ALL_GATHER, .ranks = 3, .maps_buffers = true},
                 mapped_all_gather);
    ASSERT_OK(tutti_comm_register_program(comm, program.get(), 0, SIZE_MAX));
    for (const Memory memory : {Memory::shared, Memory::mixed, Memory::ordinary}) {
      EXPECT_TRUE(
          gives_right_result(comm, {.kind = TUTTI_ALL_GATHER, .count = 5000, .memory = memory}));
      EXPECT_EQ(last_algorithm(comm) == "user", memory == Memory::shared);
    }
    const Trial trial(comm, {.kind = TUTTI_ALL_GATHER, .count = 8});
    tutti_call call = trial.call();
    call.program = program.get();
    EXPECT_ERROR(submit(comm, call), TUTTI_ERROR_INVALID_ARGUMENT, {"tutti_alloc"});
  });
}

// Across hosts the calls have been compared before such a program starts, which orders nothing.
TEST(UserCollective, AgreementOrdersWhatEveryRankDidBeforeIt) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    for (const bool signals : {false, true}) {
      const auto swap = [signals](Builder& p) {
        const Place mine = Builder::stage(p.rank());
        if (p.rank() == 1) {
          p.for_chunks(p.bytes(), 4,
                       [&](Value at, Value n) { p.copy(mine + at, p.input() + at, n); });
        } else {
          p.copy(mine, p.input(), p.bytes());
        }
        if (signals) p.signal(1);
        p.agree();
        p.copy(p.output(), Builder::stage(1 - p.rank()), p.bytes());
      };
      Ints data(100'000, 2 * signals + rank + 1);
      const Spec spec{.name = "swap", .ranks = 2, .own_result = true};
      ASSERT_OK(launch(comm, recorded(spec, swap), data));
      EXPECT_TRUE(data == Ints(100'000, 2 * signals + 2 - rank)) << signals;
    }
  });
}

TEST(UserCollective, RanksThatRunDifferentProgramsAreTold) {
  for (const bool builtin : {false, true}) {
    expect_ranks_pass({.size = 3}, [&](tutti_comm* comm) {
      const bool odd = tutti_comm_rank(comm) == 2;
      Recorded program = recorded({.name = "mine", .ranks = 3}, [&](Builder& p) {
        if (odd) p.agree();
        staged_all_reduce(p);
      });
      if (odd && builtin) program.reset();
      Ints data(16);
      EXPECT_ERROR(launch(comm, program, data), TUTTI_ERROR_MISMATCH,
                   {"rank 2 ran", "same program"});
    });
  }
}

TEST(UserCollective, ACallThatItWasNotWrittenForIsRefused) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const auto refused = [&](const Spec& spec, const std::string& why) {
      Ints data(16);
      EXPECT_ERROR(launch(comm, recorded(spec, [](Builder&) {}), data),
                   TUTTI_ERROR_INVALID_ARGUMENT, {why});
    };
    refused({.ranks = 3}, "for 3 ranks");
    refused({.kind = TUTTI_REDUCE, .ranks = 2}, "is for reduce");
    refused({.ranks = 2, .most_bytes = 8}, "0 to 8 bytes");
    const Recorded own = recorded({.ranks = 2, .own_result = true}, [](Builder&) {});
    EXPECT_ERROR(tutti_comm_register_program(comm, own.get(), 0, 8), TUTTI_ERROR_INVALID_ARGUMENT);
    expect_usable(comm);
  });
}

TEST(UserCollective, AnAccessOutOfBoundsFailsAllRanksAndNamesItsLine) {
  const std::vector<std::function<Place(Builder&)>> targets = {
      [](Builder& p) { return p.output() + 1; },
      [](Builder&) { return Builder::output(0); },
      [](Builder&) { return Builder::stage(2); },
      [](Builder&) { return Builder::board(0) + (Value(0) - 8); },
      [](Builder&) { return Builder::memory(0, 1 << 20); },
      [](Builder&) { return Builder::memory(1, 0); },
  };
  for (const auto& target : targets) {
    expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
      const Recorded program = recorded({.name = "wild", .ranks = 2}, [&](Builder& p) {
        p.agree();
        if (p.rank() == 1) p.copy(target(p), p.input(), p.bytes(), {"wild.cpp", 7});
        p.signal(0);
        p.wait_all(0, 1);
      });
      Ints data = ascending(16, 1);
      EXPECT_ERROR(launch(comm, program, data), TUTTI_ERROR_PROGRAM, {"wild.cpp:7"}, 1);
      EXPECT_EQ(data, ascending(16, 1));
    });
  }
}

TEST(UserCollective, ADeadlockAndAnEndlessLoopTimeOut) {
  const std::vector<std::function<void(Builder&)>> stuck = {
      [](Builder& p) { p.wait_all(0, 1); },
      [](Builder& p) { p.repeat_while([&] { return p.bytes() != 0; }, [] {}); }};
  for (const auto& write : stuck) {
    expect_ranks_pass({.size = 2}, [&](tutti_comm* comm) {
      ASSERT_OK(tutti_comm_set_timeout(comm, 0.1));
      Ints data(1);
      EXPECT_ERROR(launch(comm, recorded({.ranks = 2}, write), data), TUTTI_ERROR_TIMEOUT);
    });
  }
}

TEST(Arithmetic, IgnoresARanksOwnRoundingMode) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    for (const size_t count : {200, 1000}) {  // fused, and not
      const Trial trial(comm, {.count = count});
      const int mode = tutti_comm_rank(comm) == 0 ? FE_UPWARD : FE_TOWARDZERO;
      ASSERT_EQ(std::fesetround(mode), 0);
      EXPECT_OK(trial.run());
      volatile float tiny = 1e-30F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD) << "the caller's mode is put back";
      std::fesetround(FE_TONEAREST);
      EXPECT_TRUE(trial.verify());
    }
  });
}

enum class Twist { none, other_order, other_counter, late_packet };

// The twists but the last are the same on every rank.
void packet_all_reduce(Builder& p, Twist twist) {
  p.when(p.bytes() <= 64, [&] {
    const unsigned counter = twist == Twist::other_counter ? 1 : 0;
    if (twist == Twist::late_packet && p.rank() == 1) p.agree();
    p.copy(Builder::packet(p.rank()), p.input(), p.bytes());
    p.signal(counter);
    p.wait_all(counter, 1);
    std::vector<Place> parts(p.size(), p.input());
    for (const int rank : p.peers()) parts[rank] = Builder::packet(rank);
    if (twist == Twist::other_order) std::ranges::reverse(parts);
    p.reduce({p.output()}, parts, p.bytes());
  });
}

TEST(FusedOpening, IsFoundInProgramsThatMeanExactlyIt) {
  const auto fast_path_bytes = [](const Program& program, int rank) {
    return Executable(program.spec(), rank, program.parts()[rank]).fast_path_bytes;
  };
  const auto twisted = [](Twist twist) {
    return record_program({.name = "mine", .ranks = 3},
                          [&](Builder& p) { packet_all_reduce(p, twist); });
  };
  EXPECT_EQ(fast_path_bytes(*builtin_program(TUTTI_ALL_REDUCE, Algorithm::packets, 5), 3),
            kPacketBytes);
  EXPECT_EQ(fast_path_bytes(*builtin_program(TUTTI_ALL_REDUCE, Algorithm::one_shot, 5), 3), 0U);
  EXPECT_EQ(fast_path_bytes(*twisted(Twist::none), 1), 64U);
  EXPECT_EQ(fast_path_bytes(*twisted(Twist::late_packet), 0), 64U);
  for (const Twist twist : {Twist::other_order, Twist::other_counter, Twist::late_packet}) {
    EXPECT_EQ(fast_path_bytes(*twisted(twist), 1), 0U);
  }
}

TEST(FusedOpening, AwaitsAPeerWhoseHeaderComesBeforeItsPacket) {
  expect_ranks_pass({.size = 2}, [](tutti_comm* comm) {
    const Recorded program = recorded({.name = "mine", .ranks = 2},
                                      [](Builder& p) { packet_all_reduce(p, Twist::late_packet); });
    for (int round = 0; round < 200; ++round) {
      Ints data = {round, tutti_comm_rank(comm)};
      ASSERT_OK(launch(comm, program, data));
      ASSERT_EQ(data, (Ints{2 * round, 1}));
    }
  });
}

TEST(Recording, MistakesComeOutAsAStatus) {
  const auto refused = [](const Spec& spec, const std::string& why,
                          const std::function<void(Builder&)>& write) {
    tutti_program* made = nullptr;
    EXPECT_ERROR(record(spec, write, &made), TUTTI_ERROR_INVALID_ARGUMENT, {why});
    EXPECT_EQ(made, nullptr);
  };
  const Spec two{.ranks = 2};
  const Spec kernel{.kind = TUTTI_KERNEL, .ranks = 2};
  refused({}, "1 to 1024 ranks", [](Builder&) {});
  refused(two, "input cannot be written", [](Builder& p) { p.copy(p.input(), p.output(), 1); });
  refused(two, "counters", [](Builder& p) { p.signal(kCounters); });
  refused(two, "lane cannot start",
          [](Builder& p) { p.lanes(1, [&](int) { p.lanes(1, [](int) {}); }); });
  refused(two, "must follow", [](Builder& p) { p.on_completion({p.flags(1), 1}); });
  refused(two, "bits lie", [](Builder& p) { p.set_bits({p.output(), 1}); });
  refused(two, "no argument 0", [](Builder& p) { p.argument(0); });
  refused(two, "scratch is limited", [](Builder& p) { p.scratch(SIZE_MAX); });
  refused(two, "inputs and outputs", [](Builder& p) { p.reduce({p.output()}, {}, 1); });
  refused(two, "no such table", [](Builder& p) { p.lookup(Table::send_bytes, 0); });
  refused(two, "does not widen",
          [](Builder& p) { p.widen(p.output(), TUTTI_INT32, p.input(), TUTTI_FLOAT16, 1); });
  refused(two, "no such table", [](Builder& p) { p.lookup(Table::moves, 0); });
  refused(two, "does not convert",
          [](Builder& p) { p.convert(p.output(), TUTTI_INT32, p.input(), TUTTI_FLOAT16, 1); });
  refused({.kind = TUTTI_BROADCAST, .ranks = 2}, "no operation",
          [](Builder& p) { p.reduce({p.output()}, {p.input()}, 1); });
  refused({.ranks = 2, .maps_buffers = true}, "packet",
          [](Builder& p) { p.copy(Builder::packet(0), p.input(), 1); });
  refused(kernel, "no counters", [](Builder& p) { p.signal(0); });
  refused(kernel, "no input", [](Builder& p) { p.load(p.input()); });
}

}  // namespace
}  // namespace tutti::test
