// Programs that are placed on hosts: the checker's verdicts, and what the built-in ones promise.

#include <fmt/format.h>

#include <bit>

#include "algorithms/selection.hpp"
#include "check/builtins.hpp"
#include "check/layout.hpp"
#include "check/programs.hpp"
#include "check/trace.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using check::StepId;
using check::Trace;
using cli::parse_layout;
using program::Opcode;
using testing::HasSubstr;
using Write = std::function<void(Builder&)>;

Spec placed(const std::string& layout, tutti_call_kind kind = TUTTI_ALL_REDUCE) {
  const Hosts hosts = parse_layout(layout);
  return {.name = "mine",
          .kind = kind,
          .ranks = cli::ranks_of(hosts),
          .most_bytes = kMostBytes,
          .hosts = hosts.by_rank()};
}

void expect_verdict(const Spec& spec, tutti_status status, const std::vector<std::string>& words,
                    const Write& write) {
  const char* report = nullptr;
  EXPECT_EQ(tutti_program_check(record(spec, write).get(), nullptr, &report), status) << report;
  for (const std::string& word : words) EXPECT_THAT(report, HasSubstr(word));
}

void expect_fault(const Spec& spec, const std::vector<std::string>& words, const Write& write) {
  expect_verdict(spec, TUTTI_ERROR_PROGRAM, words, write);
}

Place own_stage(const Builder& p) { return Builder::stage(p.rank()); }

// Every rank is alone on its host, and fetches every other's input into its stage.
std::vector<Place> start_fetching(Builder& p) {
  std::vector<Place> inputs(p.size(), p.input());
  for (const int peer : p.peers()) {
    inputs[peer] = own_stage(p) + peer * kMostBytes;
    p.send(peer, p.input(), p.bytes(), {"net.cpp", 1});
    p.receive(inputs[peer], peer, p.bytes(), {"net.cpp", 2});
  }
  return inputs;
}

void greet(Builder& p, int peer) {
  p.send(peer, own_stage(p), 0);
  p.receive(own_stage(p), peer, 0);
}

TEST(Placed, ReportsWhetherTheOrderIsTheTree) {
  const auto sum = [](int first, int second, bool pair_on_left) {
    return [=](Builder& p) {
      const std::vector<Place> inputs = start_fetching(p);
      p.flush();
      const Place pair = p.scratch(kMostBytes);
      const Place third = inputs[3 - first - second];
      p.reduce({pair}, {inputs[first], inputs[second]}, p.bytes());
      p.reduce({p.output()}, {pair_on_left ? pair : third, pair_on_left ? third : pair}, p.bytes());
    };
  };
  expect_verdict(placed("3x1"), TUTTI_OK, {"3 ranks of 3 hosts passes", "then the hosts' tree"},
                 sum(0, 1, true));
  expect_verdict(placed("3x1"), TUTTI_OK, {"not the hosts' tree", "(0 (1 2))"}, sum(1, 2, false));
  expect_verdict(placed("3x1"), TUTTI_OK, {"not the hosts' tree", "((1 0) 2)"}, sum(1, 0, true));
  expect_fault(placed("3x1"), {"wrong result", "rank 2 is missing"}, [](Builder& p) {
    const std::vector<Place> inputs = start_fetching(p);
    p.flush();
    p.reduce({p.output()}, {inputs[0], inputs[1]}, p.bytes());
  });
}

TEST(Placed, FollowsPartialResultsInFloat32) {
  using program::Precision;
  const auto report_on = [](Precision written, Precision read, uint64_t offset = 0) {
    const Owned sum = record(placed("3x1"), [=](Builder& p) {
      const std::vector<Place> inputs = start_fetching(p);
      p.flush();
      const Place pair = p.scratch(4 * kMostBytes);
      p.combine({pair, written}, {{inputs[0]}, {inputs[1]}}, p.bytes());
      p.copy(pair + p.bytes() * p.growth(written), inputs[0], offset);
      p.combine({p.output()}, {{pair + offset, read}, {inputs[2]}}, p.bytes());
    });
    const tutti_call call{.struct_size = sizeof call, .dtype = TUTTI_FLOAT16, .count = 100};
    const tutti_check_options options{.struct_size = sizeof options, .call = &call};
    const char* report = nullptr;
    std::ignore = tutti_program_check(sum.get(), &options, &report);
    return std::string(report);
  };
  EXPECT_THAT(report_on(Precision::node, Precision::node), HasSubstr("then the hosts' tree"));
  EXPECT_THAT(report_on(Precision::element, Precision::element),
              HasSubstr("not the hosts' tree with its roundings"));
  EXPECT_THAT(report_on(Precision::node, Precision::element),
              HasSubstr("a partial result in float32"));
  EXPECT_THAT(report_on(Precision::element, Precision::node), HasSubstr("nothing has written"));
  EXPECT_THAT(report_on(Precision::node, Precision::node, 2), HasSubstr("across the edges"));
  EXPECT_THAT(report_on(Precision::node, Precision::node, 4), HasSubstr("misplaced"));
}

TEST(Placed, ATransferUsesItsBytesUntilAFlushHasWaitedForIt) {
  const auto sum_after = [](const std::vector<int>& lags) {
    return [=](Builder& p) {
      const std::vector<Place> inputs = start_fetching(p);
      for (const int lag : lags) p.flush(lag);
      p.reduce({p.output()}, inputs, p.bytes(), {}, {"net.cpp", 3});
    };
  };
  for (const auto& lags : std::vector<std::vector<int>>{{0}, {1, 1}, {9, 2, 2}}) {
    expect_verdict(placed("1+1"), TUTTI_OK, {}, sum_after(lags));
  }
  for (const auto& lags : std::vector<std::vector<int>>{{}, {1}, {2, 2}}) {
    expect_fault(placed("1+1"), {"race", "net.cpp:3 reads", "net.cpp:2 writes", "until a flush"},
                 sum_after(lags));
  }
  expect_fault(placed("1+1"), {"race", "net.cpp:4 writes", "net.cpp:1 reads"}, [](Builder& p) {
    p.copy(p.output(), p.input(), p.bytes());
    p.send(1 - p.rank(), p.output(), p.bytes(), {"net.cpp", 1});
    p.receive(p.output(), 1 - p.rank(), p.bytes(), {"net.cpp", 4});
  });
}

TEST(Placed, ASignalDoesNotCoverAPendingTransfer) {
  const auto broadcast_from_2 = [](bool flushes) {
    return [=](Builder& p) {
      p.store(own_stage(p) + 8, 7);
      if (p.rank() == 2) {
        p.send(0, own_stage(p) + 8, 8);
        p.receive(own_stage(p), 0, 0);
      } else if (p.rank() == 0) {
        p.send(2, own_stage(p), 0);
        p.receive(own_stage(p), 2, 8);
        if (flushes) p.flush();
        p.signal(0);
      } else {
        p.wait(0, 0, 1);
        p.expect(p.load(Builder::stage(0)) == 7, "the word arrives");
      }
    };
  };
  expect_verdict(placed("2+1", TUTTI_BARRIER), TUTTI_OK, {}, broadcast_from_2(true));
  expect_fault(placed("2+1", TUTTI_BARRIER), {"race", "until a flush"}, broadcast_from_2(false));
}

TEST(Placed, ASendWaitsForItsReceiveButLearnsNothingFromIt) {
  const Spec barrier = placed("1+1", TUTTI_BARRIER);
  expect_fault(barrier,
               {"deadlock", "cycle: rank 0 -> 1 -> 0",
                "rank 1 at net.cpp:1 sends 0 bytes to rank 0, and waits at net.cpp:2"},
               [](Builder& p) {
                 p.send(1 - p.rank(), own_stage(p), 0, {"net.cpp", 1});
                 p.flush(0, {"net.cpp", 2});
                 p.receive(own_stage(p), 1 - p.rank(), 0);
               });
  expect_fault(barrier, {"no agreement", "rank 0 ends without having heard from rank 1"},
               [](Builder& p) {
                 p.rank() == 0 ? p.send(1, own_stage(p), 0) : p.receive(own_stage(p), 0, 0);
               });
}

TEST(Placed, EveryRankMustHearFromEveryOther) {
  const auto barrier = [](bool releases) {
    return [=](Builder& p) {
      if (p.rank() % 2 == 0) {
        greet(p, 2 - p.rank());
        p.flush();
        p.signal(0);
      } else if (releases) {
        p.wait(p.rank() - 1, 0, 1);
      }
    };
  };
  expect_verdict(placed("2x2", TUTTI_BARRIER), TUTTI_OK, {}, barrier(true));
  expect_fault(placed("2x2", TUTTI_BARRIER), {"rank 1 ends without having heard from ranks 2"},
               barrier(false));
}

TEST(Placed, TransfersMustMeetAndBeEquallyLong) {
  const Spec barrier = placed("1+1", TUTTI_BARRIER);
  expect_fault(barrier, {"unmatched transfer", "rank 0 at net.cpp:5 sends", "without the receive"},
               [](Builder& p) {
                 greet(p, 1 - p.rank());
                 if (p.rank() == 0) p.send(1, own_stage(p), 0, {"net.cpp", 5});
               });
  expect_fault(barrier, {"rank 1 at net.cpp:5 receives 8 bytes from rank 0", "without the send"},
               [](Builder& p) {
                 greet(p, 1 - p.rank());
                 if (p.rank() == 1) p.receive(own_stage(p), 0, 8, {"net.cpp", 5});
               });
  expect_fault(barrier, {"net.cpp:1 sends 0 bytes to rank 1", "net.cpp:2 receives 8 bytes"},
               [](Builder& p) {
                 p.send(1 - p.rank(), own_stage(p), 0, {"net.cpp", 1});
                 p.receive(own_stage(p), 1 - p.rank(), 8 * p.rank(), {"net.cpp", 2});
               });
}

TEST(Placed, OnlyTransfersLeaveTheHostAndAllOfThemDo) {
  const Spec spec = placed("0,1,0,1");
  expect_fault(spec, {"out of bounds", "rank 1's stage, which is on another host"},
               [](Builder& p) { p.store(Builder::stage(p.rank() ^ 1), 1); });
  expect_fault(spec, {"which is on another host. Receive from it"},
               [](Builder& p) { p.wait(p.rank() ^ 1, 0, 0); });
  expect_fault(spec, {"misuse", "on its own host"}, [](Builder& p) { greet(p, p.rank() ^ 2); });
  expect_fault(spec, {"names rank 4"}, [](Builder& p) { greet(p, 4); });
  expect_fault(spec, {"uninitialised"}, [](Builder& p) { p.send(p.rank() ^ 1, own_stage(p), 8); });
}

TEST(Placed, RecordingRefusesWhatCannotRun) {
  const auto refusal = [](const Spec& spec, const Write& write) -> std::string {
    tutti_program* recorded = nullptr;
    EXPECT_EQ(program::record(spec, write, &recorded), TUTTI_ERROR_INVALID_ARGUMENT);
    return tutti_last_error();
  };
  const Write flush = [](Builder& p) { p.flush(); };
  EXPECT_THAT(refusal({.ranks = 2}, flush), HasSubstr("placed on hosts"));
  EXPECT_THAT(refusal({.ranks = 2, .hosts = {0}}, flush), HasSubstr("hosts for 1"));
  EXPECT_THAT(refusal({.ranks = 2, .hosts = {1, 0}}, flush), HasSubstr("rank 0 is on host 1"));
  EXPECT_THAT(refusal(placed("1+1", TUTTI_KERNEL), flush), HasSubstr("only a collective"));
  EXPECT_THAT(refusal(placed("1+1"), [](Builder& p) { p.lanes(1, [&](int) { p.flush(); }); }),
              HasSubstr("a lane cannot"));
  EXPECT_THAT(refusal(placed("1+1"), [](Builder& p) { p.receive(p.input(), 0, 0); }),
              HasSubstr("the input cannot be written"));
}

TEST(Placed, ASavedProgramRunsOnItsHosts) {
  const auto interleave = [](tutti_comm_options& options) {
    options.host = options.rank == 1 ? "second" : "first";
  };
  expect_ranks_pass({.size = 3, .prepare = interleave}, [](tutti_comm* comm) {
    tutti_program* loaded = nullptr;
    ASSERT_OK(tutti_program_load(TUTTI_TESTS_DIR "/program/version2.tutti", &loaded));
    const Owned sum(loaded, tutti_program_destroy);
    ASSERT_OK(tutti_program_check(sum.get(), nullptr, nullptr));
    for (const size_t count : {1024, 0, 1}) {
      Ints data = ascending(count, 10 * tutti_comm_rank(comm));
      tutti_call call = sum_call(data);
      call.program = sum.get();
      ASSERT_OK(submit(comm, call));
      for (size_t i = 0; i < count; ++i) ASSERT_EQ(data[i], 30 + 3 * static_cast<int>(i));
    }
  });
}

// The built-in algorithms

TEST(NetworkBarrier, NeedsOnlyItsCounter) {
  for (const char* layout : {"1+1", "3+1+2", "0,1,2,3,4,0,2"}) {
    expect_verdict(placed(layout, TUTTI_BARRIER), TUTTI_OK, {}, [](Builder& p) {
      p.store(own_stage(p), 1);
      write_network_barrier(p, 1);
      for (int rank = 0; rank < p.size(); ++rank) {
        if (p.hosts()[rank] == p.hosts()[p.rank()]) p.load(Builder::stage(rank));
      }
      write_network_barrier(p, 0);
      p.store(own_stage(p), 2);
    });
  }
}

TEST(AcrossHosts, NoTransferWaitOrFlushCanBeLeftOut) {
  const Hosts hosts = parse_layout("2x2");
  for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_ALL_GATHER, TUTTI_REDUCE_SCATTER}) {
    for (const Algorithm algorithm : cli::algorithms_of(kind, true)) {
      const auto original = builtin_program(kind, algorithm, hosts);
      const auto scenarios = cli::builtin_scenarios(kind, algorithm, hosts);
      int mutants = 0;
      for (int rank = 0; rank < 2; ++rank) {
        for (uint32_t pc = 0; pc < original->parts()[rank].code.size(); ++pc) {
          const Opcode opcode = original->parts()[rank].code[pc].opcode;
          if (opcode < Opcode::signal || opcode > Opcode::flush) continue;
          std::vector<program::Part> parts = original->parts();
          parts[rank].code[pc] = {.opcode = Opcode::jump, .a = pc + 1};
          const program::Program mutant(original->spec(), std::move(parts));
          EXPECT_EQ(check::check_program(mutant, scenarios, {}, 1).status(), TUTTI_ERROR_PROGRAM)
              << mutant.spec().name << " without " << mutant.parts()[rank].source_of(pc);
          ++mutants;
        }
      }
      EXPECT_GE(mutants, 10);
    }
  }
}

Trace trace_of(tutti_call_kind kind, Algorithm algorithm, const Hosts& hosts, uint64_t bytes,
               tutti_dtype dtype = TUTTI_FLOAT32) {
  constexpr uint64_t kSlot = 64 * kKiB;
  const check::Scenario scenario{.bytes = bytes,
                                 .dtype = dtype,
                                 .root = cli::ranks_of(hosts) / 2,
                                 .slot_bytes = kSlot,
                                 .stage_bytes = staging_slots(algorithm) * kSlot};
  Trace trace = check::trace(*builtin_program(kind, algorithm, hosts), scenario, {});
  EXPECT_EQ(trace.ending, Trace::finished);
  return trace;
}

TEST(AcrossHosts, ALargeCallSendsEachByteOncePerHost) {
  // Every layout below cuts it evenly.
  constexpr uint64_t kBlock = uint64_t{8} * 64 * 3 * 5 * 7 * 4;
  for (const char* layout : {"1+1", "2x2", "3+1", "1+2+5", "7x1", "0,1,2,0,1,2,0", "8x4"}) {
    const Hosts hosts = parse_layout(layout);
    const uint64_t count = hosts.count();
    const uint64_t ranks = cli::ranks_of(hosts);
    const int root_host = hosts.of(static_cast<int>(ranks / 2));
    const auto expect_traffic = [&](tutti_call_kind kind, const auto& expected) {
      const Trace trace = trace_of(kind, Algorithm::direct, hosts, kBlock);
      std::vector<uint64_t> sent(count);
      std::vector<uint64_t> received(count);
      for (StepId id = 0; id < trace.size(); ++id) {
        const check::Step& step = trace[id];
        if (step.opcode == Opcode::send) sent[hosts.of(step.rank)] += step.bytes;
        if (step.opcode == Opcode::receive) received[hosts.of(step.rank)] += step.bytes;
      }
      for (int host = 0; host < hosts.count(); ++host) {
        const auto [out, in] = expected(hosts.ranks(host).size(), host == root_host);
        EXPECT_EQ(sent[host], out) << name_of(kind) << " on " << layout << ", host " << host;
        EXPECT_EQ(received[host], in) << name_of(kind) << " on " << layout << ", host " << host;
      }
    };
    using Bytes = std::pair<uint64_t, uint64_t>;
    expect_traffic(TUTTI_ALL_REDUCE, [&](uint64_t, bool) {
      return Bytes(2 * kBlock * (count - 1) / count, 2 * kBlock * (count - 1) / count);
    });
    expect_traffic(TUTTI_BROADCAST, [&](uint64_t, bool root) {
      return root ? Bytes(kBlock, 0) : Bytes(kBlock * (count - 2) / (count - 1), kBlock);
    });
    expect_traffic(TUTTI_REDUCE, [&](uint64_t, bool root) {
      if (count > 2) return Bytes(kBlock, kBlock);
      return root ? Bytes(0, kBlock) : Bytes(kBlock, 0);
    });
    expect_traffic(TUTTI_ALL_GATHER, [&](uint64_t own, bool) {
      return Bytes(kBlock * own * (count - 1), kBlock * (ranks - own));
    });
    expect_traffic(TUTTI_REDUCE_SCATTER, [&](uint64_t own, bool) {
      return Bytes(kBlock * (ranks - own), kBlock * own * (count - 1));
    });
    expect_traffic(TUTTI_ALL_TO_ALL, [&](uint64_t own, bool) {
      return Bytes(kBlock * own * (ranks - own), kBlock * own * (ranks - own));
    });
    expect_traffic(TUTTI_GATHER, [&](uint64_t own, bool root) {
      return root ? Bytes(0, kBlock * (ranks - own)) : Bytes(kBlock * own, 0);
    });
    expect_traffic(TUTTI_SCATTER, [&](uint64_t own, bool root) {
      return root ? Bytes(kBlock * (ranks - own), 0) : Bytes(0, kBlock * own);
    });
  }
}

TEST(AcrossHosts, OnlyTheSumsOfSeveralRanksFloat16OrFp8TravelWide) {
  constexpr uint64_t kBlock = 256 * kKiB;
  const auto blocks_sent = [&](const char* layout, tutti_dtype dtype) {
    const Trace trace =
        trace_of(TUTTI_ALL_REDUCE, Algorithm::direct, parse_layout(layout), kBlock, dtype);
    uint64_t sent = 0;
    for (StepId id = 0; id < trace.size(); ++id) {
      if (trace[id].opcode == Opcode::send) sent += trace[id].bytes;
    }
    return static_cast<double>(sent) / kBlock;
  };
  for (const tutti_dtype dtype : {TUTTI_BFLOAT16, TUTTI_FLOAT16, TUTTI_FLOAT8_E5M2}) {
    EXPECT_EQ(blocks_sent("4x1", dtype), 3 + 3) << name_of(dtype);
  }
  EXPECT_EQ(blocks_sent("4x2", TUTTI_BFLOAT16), 3 + 3);
  EXPECT_EQ(blocks_sent("4x2", TUTTI_FLOAT16), 2 * 3 + 3);
  EXPECT_EQ(blocks_sent("4x2", TUTTI_FLOAT8_E5M2), 4 * 3 + 3);
}

TEST(AcrossHosts, ASmallCallTakesLogarithmicSteps) {
  for (const char* layout : {"1+1", "3+1", "3x1", "5x2", "8x4", "9x1", "33x1"}) {
    const Hosts hosts = parse_layout(layout);
    const Selection selection(hosts, false, cli::usual_half_bytes(hosts));
    const auto levels = static_cast<int>(std::bit_width(hosts.count() - 1U));
    for (const tutti_call_kind kind : kCollectiveKinds) {
      if (kCollectives[kind].uneven) continue;
      const Algorithm chosen = selection.staged(kind, 4, Algorithm::automatic).algorithm;
      const Trace trace = trace_of(kind, chosen, hosts, 4);
      // The longest chain of transfers that leads to each step, and to each rank's latest.
      std::vector<int> crossings(trace.size());
      std::vector<int> latest(cli::ranks_of(hosts));
      std::vector<int> sends(hosts.count());
      for (StepId id = 0; id < trace.size(); ++id) {
        const int rank = trace[id].rank;
        for (const StepId earlier : trace.after(id)) {
          const bool crosses = hosts.of(trace[earlier].rank) != hosts.of(rank);
          latest[rank] = std::max(latest[rank], crossings[earlier] + (crosses ? 1 : 0));
        }
        crossings[id] = latest[rank];
        if (trace[id].opcode == Opcode::send) ++sends[hosts.of(rank)];
      }
      EXPECT_GE(std::ranges::max(latest), levels - 1) << name_of(kind) << " on " << layout;
      EXPECT_LE(std::ranges::max(latest), levels) << name_of(kind) << " on " << layout;
      EXPECT_LE(std::ranges::max(sends), 2 * levels) << name_of(kind) << " on " << layout;
    }
  }
}

TEST(AcrossHosts, TheSelectionFitsTheLeastStageAndIgnoresWhatIsForOneHost) {
  for (const char* layout : {"1+1", "8x4", "128x8", "1024x1", "128+1"}) {
    const Hosts hosts = parse_layout(layout);
    const Selection selection(hosts, false, program::kLeastStageBytes);
    const Selection oversubscribed(hosts, true, program::kLeastStageBytes);
    for (const tutti_call_kind kind : kCollectiveKinds) {
      for (const char* name : kAlgorithmNames) {
        for (const size_t bytes : {size_t{0}, kKiB, SIZE_MAX}) {
          SCOPED_TRACE(fmt::format("{} of {} on {}, {}", name_of(kind), bytes, layout, name));
          const Algorithm forced = parse_algorithm(name);
          const auto [algorithm, slot] = selection.staged(kind, bytes, forced);
          ASSERT_TRUE(spans_hosts(algorithm) && has_algorithm(kind, algorithm));
          ASSERT_LE(slot * staging_slots(algorithm), program::kLeastStageBytes);
          const size_t ranks = cli::ranks_of(hosts);
          const bool doubles = algorithm == Algorithm::doubling;
          ASSERT_GE(slot, 8 * (doubles ? doubling_cells(kCollectives[kind], ranks) : ranks));
          ASSERT_FALSE(selection.offers_zero_copy(kind, bytes, forced));
          ASSERT_EQ(oversubscribed.staged(kind, bytes, forced).algorithm, algorithm);
          ASSERT_EQ(oversubscribed.staged(kind, bytes, forced).slot_bytes, slot);
        }
      }
    }
  }
  const Selection one_host(cli::one_host(4), false, program::kLeastStageBytes);
  EXPECT_EQ(one_host.staged(TUTTI_ALL_REDUCE, 8, Algorithm::direct).algorithm, Algorithm::packets);
}

}  // namespace
}  // namespace tutti::test
