// Each kind of verdict, through the library call.

#include "check/programs.hpp"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using Write = std::function<void(Builder&)>;
using Words = std::vector<std::string>;

constexpr program::Arithmetic kIntSum{TUTTI_INT32, TUTTI_SUM};

void expect_verdict(const Owned& program, tutti_check_options options, tutti_status status,
                    const Words& words) {
  options.struct_size = sizeof options;
  const char* report = nullptr;
  EXPECT_EQ(tutti_program_check(program.get(), &options, &report), status)
      << tutti_last_error() << report;
  for (const std::string& word : words) {
    EXPECT_THAT(status == TUTTI_OK ? report : tutti_last_error(), HasSubstr(word));
  }
}

void expect_sum(tutti_status status, const Words& words, const Write& write) {
  expect_verdict(record(all_reduce_spec(3), write), {}, status, words);
}

// For programs that are about order alone.
Owned record_barrier(const Write& write, int ranks = 2) {
  return record({.name = "mine", .kind = TUTTI_BARRIER, .ranks = ranks}, write);
}
void expect_pass(const Write& write) { expect_verdict(record_barrier(write), {}, TUTTI_OK, {}); }
void expect_fault(const Words& words, const Write& write) {
  expect_verdict(record_barrier(write), {}, TUTTI_ERROR_PROGRAM, words);
}

// Stages the input, and leaves the output to `finish`.
Write after_staging(const Write& finish) {
  return [=](Builder& p) {
    p.copy(Builder::stage(p.rank()), p.input(), p.bytes());
    p.agree();
    finish(p);
  };
}

Write sum_of(const std::vector<int>& ranks) {
  return after_staging([=](Builder& p) {
    std::vector<Place> parts;
    for (const int rank : ranks) parts.push_back(Builder::stage(rank));  // NOLINT(performance-*)
    p.reduce({p.output()}, parts, p.bytes(), {}, {"sum.cpp", 9});
  });
}

TEST(Checker, ReportsTheOrderOfReduction) {
  expect_sum(TUTTI_OK, {"passes", "0, 4, 192, 196, 1024 bytes", "rank order, rounded once"},
             sum_of({0, 1, 2}));
  expect_sum(TUTTI_OK, {"fixed", "(2 0 1)"}, sum_of({2, 0, 1}));
  expect_sum(TUTTI_OK, {"((0 1) 2)", "differ from rank to rank"}, after_staging([](Builder& p) {
               p.copy(p.output(), p.input(), p.bytes());
               for (const int peer : p.peers())
                 p.accumulate(p.output(), Builder::stage(peer), p.bytes());
             }));
  expect_sum(TUTTI_OK, {"depends on timing"}, after_staging([](Builder& p) {
               p.copy(p.output(), p.input(), p.bytes());
               p.lanes(2, [&](int lane) {
                 p.accumulate(p.output(), Builder::stage(p.peers()[lane]), p.bytes());
               });
             }));
}

TEST(Checker, SaysWhoseDataIsWrong) {
  const auto expect_wrong = [](const Words& words, const Write& write) {
    expect_sum(TUTTI_ERROR_PROGRAM, words, write);
  };
  expect_wrong({"wrong result", "rank 1 is missing", "sum.cpp:9"}, sum_of({0, 2}));
  expect_wrong({"rank 2 is doubled"}, sum_of({0, 1, 2, 2}));
  expect_wrong({"nothing writes them"}, [](Builder&) {});
  expect_wrong({"rank 0's data is misplaced", "byte 0 of its input, not byte 4"},
               after_staging([](Builder& p) {
                 p.reduce({p.output()}, all_stages(p), p.bytes());
                 p.when(p.bytes() > 4, [&] { p.copy(p.output() + 4, p.output(), 4); });
               }));
  expect_wrong({"the max of float32"}, after_staging([](Builder& p) {
                 p.reduce({p.output()}, all_stages(p), p.bytes(), {{TUTTI_FLOAT32, TUTTI_MAX}});
               }));
  expect_wrong(
      {"across the edges"}, after_staging([](Builder& p) {
        p.reduce({p.output()}, all_stages(p), p.bytes());
        const Place sum = p.scratch(4);
        p.when(p.bytes() > 4, [&] {
          p.reduce({sum}, {Builder::stage(0) + 2, Builder::stage(1) + 2, Builder::stage(2) + 2}, 4);
          p.copy(p.output() + 4, sum + 2, 2);
        });
      }));
}

TEST(Checker, NamesBothSidesOfARace) {
  expect_sum(TUTTI_ERROR_PROGRAM, {"race: rank 1 at sum.cpp:1 writes", "rank 0 at sum.cpp:2 reads"},
             [](Builder& p) { staged_sum(p, false); });
}

TEST(Checker, GivesTheCycleOfADeadlock) {
  const Owned ring = record_barrier(
      [](Builder& p) {
        p.wait((p.rank() + 1) % 3, 0, 1, {"ring.cpp", 7});
        p.signal(0);
      },
      3);
  expect_verdict(ring, {}, TUTTI_ERROR_PROGRAM,
                 {"deadlock", "rank 0 -> 1 -> 2 -> 0", "rank 2 at ring.cpp:7"});
  expect_fault({"deadlock", "rank 1 ends without", "bit 1 of the word at 8"}, [](Builder& p) {
    p.rank() == 0 ? p.wait_bits({Builder::board(0) + 8, 3}, 1)
                  : p.set_bits({Builder::board(0) + 8, 1});
  });
  expect_fault({"deadlock", "bit 0"}, [](Builder& p) { p.wait_bits({p.flags(1), 1}); });
}

TEST(Checker, FindsLostAndLeftOverBits) {
  const Bits bit{Builder::board(0), 1};
  expect_fault({"left-over signal", "rank 1"}, [&](Builder& p) {
    if (p.rank() == 1) p.set_bits(bit);
  });
  // In the checker's own interleaving each wait comes in time.
  const auto twice = [&](bool acknowledged) {
    return [&bit, acknowledged](Builder& p) {
      for (int round = 1; round <= 2; ++round) {
        if (p.rank() == 0) {
          p.wait_bits(bit);
          p.signal(0);
        } else {
          p.agree();
          p.set_bits(bit);
          p.wait(0, 0, acknowledged ? round : 0);
        }
      }
    };
  };
  expect_fault({"lost signal"}, twice(false));
  expect_pass(twice(true));
}

TEST(Checker, DemandsThatEachWaitHasItsOwnSignals) {
  const auto wait_for = [](int count) {
    return [count](Builder& p) {
      p.lanes(2, [&](int) { p.signal(0); });
      p.wait_all(0, count);
    };
  };
  expect_fault({"ambiguous wait"}, wait_for(1));
  expect_pass(wait_for(2));
  expect_fault({"ambiguous wait", "another lane"}, [](Builder& p) {
    const Bits bit{p.flags(1), 1};
    p.set_bits(bit);
    p.lanes(2, [&](int) {
      p.wait_bits(bit);
      p.set_bits(bit);
    });
    p.wait_bits(bit);
  });
}

TEST(Checker, OrdersLanesOnlyByTheirSignals) {
  expect_fault({"race", "scratch"}, [](Builder& p) {
    const Place word = p.scratch(8);
    p.lanes(2, [&](int lane) { p.store(word, lane); });
  });
  expect_fault({"race", "variable"}, [](Builder& p) {
    const program::Variable shared = p.variable();
    p.lanes(2, [&](int lane) { p.set(shared, lane); });
  });
  // The header may have been posted before the lane ran.
  expect_fault({"race"}, [](Builder& p) {
    p.lanes(1, [&](int) {
      p.store(Builder::stage(p.rank()), 1);
      p.agree();
    });
    p.load(Builder::stage(1 - p.rank()));
  });
}

TEST(Checker, LetsOnlyLikeAccumulationsRace) {
  const auto beside = [](const std::function<void(Builder&, Place)>& other) {
    return [=](Builder& p) {
      const Place words = p.flags(2);
      p.lanes(2, [&](int lane) {
        lane == 0 ? p.accumulate(words, words + 8, 8, kIntSum) : other(p, words);
      });
    };
  };
  expect_pass(beside([](Builder& p, Place at) { p.accumulate(at, at + 8, 8, kIntSum); }));
  expect_fault({"race"}, beside([](Builder& p, Place at) {
                 p.accumulate(at, at + 8, 8, {{TUTTI_INT32, TUTTI_MAX}});
               }));
  expect_fault({"race"}, beside([](Builder& p, Place at) { p.load(at); }));
}

TEST(Checker, KeepsATransferPendingUntilItsCompletion) {
  const auto send = [](bool waits_first) {
    return [=](Builder& p) {
      const Bits done{p.flags(1), 1};
      p.copy(Builder::stage(1 - p.rank()), p.flags(1), 8);
      p.on_completion(done);
      if (waits_first) p.wait_bits(done);
      p.signal(0);
      if (!waits_first) p.wait_bits(done);
      p.wait_all(0, 1);
      p.load(Builder::stage(p.rank()));
    };
  };
  expect_pass(send(true));
  expect_fault({"race", "pending"}, send(false));
}

TEST(Checker, KnowsWhenAPeersBuffersAreWithinReach) {
  const auto check = [](bool maps, bool agrees, bool lingers, tutti_status status,
                        const Words& words) {
    const Spec spec{.name = "mine", .kind = TUTTI_BROADCAST, .ranks = 2, .maps_buffers = maps};
    const auto pull = [=](Builder& p) {
      if (agrees) p.agree();
      p.copy(p.output(), Builder::input(p.root()), p.bytes());
      p.signal(0);
      if (lingers) p.wait_all(0, 1);
    };
    expect_verdict(record(spec, pull), {}, status, words);
  };
  check(true, true, true, TUTTI_OK, {"root 0 and 1"});
  check(false, true, true, TUTTI_ERROR_PROGRAM, {"maps_buffers"});
  check(true, false, true, TUTTI_ERROR_PROGRAM, {"before agreement"});
  check(true, true, false, TUTTI_ERROR_PROGRAM, {"race", "rank 0 may have ended"});
}

TEST(Checker, FindsBadAccesses) {
  expect_fault({"out of bounds", "which has 4064"},
               [](Builder& p) { p.store(Builder::packet(0) + 4060, 1); });
  expect_fault({"out of bounds"}, [](Builder& p) { p.load(Builder::board(0) + -4); });
  expect_fault({"names rank 2"}, [](Builder& p) { p.wait(2, 0, 1); });
  expect_fault({"private"}, [](Builder& p) { p.load({p.flags(1).space, 0}); });
  expect_fault({"uninitialised", "scratch"}, [](Builder& p) { p.load(p.scratch(8)); });
  expect_fault({"uninitialised", "register"},
               [](Builder& p) { p.load(p.flags(1) + p.variable()); });
  expect_fault({"overlap"}, [](Builder& p) {
    const Place words = p.flags(2);
    p.copy(words + 4, words, 8);
  });
  expect_fault({"whole number"},
               [](Builder& p) { p.reduce({p.flags(1)}, {p.flags(1)}, 6, kIntSum); });
  expect_fault({"as data"}, [](Builder& p) {
    const Place word = p.flags(1);
    p.set_bits({word, 1});
    p.load(word);
  });
  expect_fault({"too few ranks"},
               [](Builder& p) { p.expect(Value(p.size()) > 2, "too few ranks"); });
  // Without a limit on its size, it is also tried beyond the stage.
  expect_verdict(record({.ranks = 2}, [](Builder& p) { staged_sum(p, true); }), {},
                 TUTTI_ERROR_PROGRAM, {"out of bounds", "stage"});
}

TEST(Checker, FindsFaultsBetweenCalls) {
  // Unlike the stage, the board has no second half for the next call to write to.
  const Owned once = record_barrier([](Builder& p) {
    p.store(Builder::board(p.rank()), 1);
    p.agree();
    p.load(Builder::board(1 - p.rank()));
  });
  expect_verdict(once, {.repeats = 1}, TUTTI_OK, {});
  expect_verdict(once, {}, TUTTI_ERROR_PROGRAM, {"race", "as call 2", "in call 1"});

  const Owned early_writer =
      record_barrier([](Builder& p) { p.store(Builder::board(p.rank()), 1); });
  const Owned late_reader = record_barrier([](Builder& p) {
    p.agree();
    p.load(Builder::board(1 - p.rank()));
  });
  const tutti_program* other = late_reader.get();
  expect_verdict(early_writer, {}, TUTTI_OK, {});
  expect_verdict(late_reader, {}, TUTTI_OK, {});
  expect_verdict(early_writer, {.others = &other, .other_count = 1}, TUTTI_ERROR_PROGRAM,
                 {"race", "in call 2"});

  // The third call has the first one's half, but may not count on what that holds.
  expect_fault({"uninitialised", "as call 3"}, [](Builder& p) {
    const Place counter = Builder::board(p.rank());
    const Value earlier = p.load(counter);
    p.store(counter, earlier + 1);
    p.when(earlier < 2, [&] { p.store(Builder::stage(p.rank()), 1); });
    p.load(Builder::stage(p.rank()));
  });
}

TEST(Checker, NeverPassesWhatItCannotFollow) {
  const auto with_payload = [](const std::function<void(Builder&, Value)>& use) {
    return [=](Builder& p) {
      staged_sum(p, true);
      p.when(p.bytes() >= 8, [&] { use(p, p.load(p.output()) & 1); });
    };
  };
  expect_sum(TUTTI_ERROR_UNDECIDED, {"a branch from payload"},
             with_payload([](Builder& p, Value bit) { p.when(bit == 1, [] {}); }));
  expect_sum(TUTTI_ERROR_UNDECIDED, {"an address from payload"},
             with_payload([](Builder& p, Value bit) { p.load(p.flags(2) + bit); }));
  expect_sum(TUTTI_ERROR_UNDECIDED, {"does not follow"},
             with_payload([](Builder& p, Value bit) { p.store(p.output(), bit); }));
  expect_sum(TUTTI_OK, {}, with_payload([](Builder& p, Value bit) { p.store(p.flags(1), bit); }));

  expect_verdict(record_barrier([](Builder& p) {
                   p.wait_bits({Builder::board(p.rank()), 1, true});
                 }),
                 {}, TUTTI_ERROR_UNDECIDED, {"another program"});
}

TEST(Checker, EndsAnEndlessLoop) {
  const auto endless = [](Builder& p) {
    p.repeat_while([&] { return p.bytes() == 0; }, [&] { p.signal(0); });
  };
  expect_verdict(record_barrier(endless, 64), {}, TUTTI_ERROR_UNDECIDED, {"limit of steps"});
  expect_fault({"race"}, [](Builder& p) {
    if (p.rank() == 1) return p.store(Builder::board(0), 1);
    p.repeat_while([&] { return p.load(Builder::board(0)) == 0; }, [] {});
  });
}

TEST(Checker, FollowsTheAddressesThatKernelsExchange) {
  const Spec spec{.name = "pull", .kind = TUTTI_KERNEL, .ranks = 2, .arguments = 3};
  const Owned right = record(spec, [](Builder& p) { pull_all_gather(p, true); });
  const std::array<uint64_t, 2> inputs = {0x10000, 0x30000};
  const std::array<uint64_t, 2> outputs = {0x20000, 0x40000};
  std::array<uint64_t, 6> arguments = {inputs[0], outputs[0], 64, inputs[1], outputs[1], 64};
  tutti_call call{
      .struct_size = sizeof call, .kind = TUTTI_ALL_GATHER, .dtype = TUTTI_INT32, .count = 16};
  const tutti_check_options declared{.call = &call,
                                     .arguments = arguments.data(),
                                     .inputs = inputs.data(),
                                     .outputs = outputs.data()};
  expect_verdict(right, declared, TUTTI_OK, {"all_gather of 64 bytes"});
  expect_verdict(record(spec, [](Builder& p) { pull_all_gather(p, false); }), declared,
                 TUTTI_ERROR_PROGRAM, {"race", "pull.cpp:1"});

  std::vector<tutti_memory_range> ranges = {
      {0, inputs[0], 64}, {1, inputs[1], 64}, {0, outputs[0], 128}, {1, outputs[1], 128}};
  const auto with_ranges = [&](size_t count) {
    return tutti_check_options{
        .arguments = arguments.data(), .registered = ranges.data(), .registered_count = count};
  };
  expect_verdict(right, with_ranges(4), TUTTI_OK, {"result was not checked"});
  expect_verdict(right, with_ranges(2), TUTTI_ERROR_UNDECIDED, {"bounds are unknown"});
  expect_verdict(right, with_ranges(1), TUTTI_ERROR_PROGRAM, {"not registered"});
  ranges[3].bytes = 127;
  expect_verdict(right, with_ranges(4), TUTTI_ERROR_PROGRAM, {"past the edge"});

  arguments[2] = 60;
  expect_verdict(right, declared, TUTTI_ERROR_PROGRAM,
                 {"wrong result", "rank 1's data is misplaced"});
}

TEST(Checker, RefusesBadOptions) {
  const auto refused = [](const Owned& program, const tutti_check_options& options,
                          const std::string& word) {
    expect_verdict(program, options, TUTTI_ERROR_INVALID_ARGUMENT, {word});
  };
  const Owned sum = record(all_reduce_spec(2), [](Builder& p) { staged_sum(p, true); });
  const Owned wider = record_barrier([](Builder&) {}, 3);
  const tutti_program* other = wider.get();
  const tutti_call large{.struct_size = sizeof large, .count = 2000};
  const tutti_memory_range range{2, 0, 8};
  refused(sum, {.call = &large}, "written for 0 to 1024 bytes");
  refused(sum, {.slot_bytes = 100}, "multiple of 1024");
  refused(sum, {.repeats = 1000}, "1 to 64");
  refused(sum, {.others = &other, .other_count = 1}, "is for 3 ranks");
  refused(sum, {.registered = &range, .registered_count = 1}, "rank 2");
  refused(record({.kind = TUTTI_KERNEL, .ranks = 2, .arguments = 1}, [](Builder&) {}), {},
          "arguments");
  refused(record({.kind = TUTTI_KERNEL, .ranks = 2, .only_rank = 0}, [](Builder&) {}), {},
          "one rank's part");
  EXPECT_EQ(tutti_program_check(nullptr, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(tutti_program_check(sum.get(), nullptr, nullptr), TUTTI_OK);
}

}  // namespace
}  // namespace tutti::test
