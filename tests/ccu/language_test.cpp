// What the CCU language computes, on one rank.

#include "rig.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using ::testing::Each;
using ::testing::ElementsAre;

static_assert(!std::is_convertible_v<CondExpr, bool>);
static_assert(!std::is_assignable_v<Variable&, Address&> && !std::is_convertible_v<int, Variable>);
static_assert(!std::is_assignable_v<LocalAddr&, RemoteAddr&>);
static_assert(!std::is_copy_assignable_v<Event> && !std::is_copy_assignable_v<CcuBuffer>);
static_assert(!std::is_copy_constructible_v<Array<Event>> &&
              std::is_move_assignable_v<Array<Event>>);
static_assert(!std::is_copy_constructible_v<Func> && std::is_copy_assignable_v<Loop>);

TEST(CcuVariables, OperatorsAreUnsignedAndWrap) {
  on_one_rig([](const Rig& rig) {
    Results results;
    const auto kernel = rig.kernel([&] {
      const Variable a = argument(0), b = argument(1), v;
      // clang-format off
      for (const auto& step : std::vector<Rig::Body>{
               [&] { v = a + b; }, [&] { v = a - b; }, [&] { v = a * b; }, [&] { v = a & b; },
               [&] { v = a | b; }, [&] { v = a ^ b; }, [&] { v = a << b; }, [&] { v = a >> b; },
               [&] { v += b; }, [&] { v -= b; }, [&] { v *= b; }, [&] { v &= b; },
               [&] { v |= b; }, [&] { v ^= b; }, [&] { v <<= b; }, [&] { v >>= b; },
               [&] { v = a + 9; }, [&] { v = a - 9; }, [&] { v = a * 65535; },
               [&] { v += 9; }, [&] { v -= 9; }, [&] { v *= 65535; },
               [&] { v = ~a; }, [&] { v = UINT64_MAX; }, [&] { v = a + 65537; }}) {
        // clang-format on
        v = a;
        step();
        results.put(v);
      }
    });
    for (const auto& [a, b] : {std::pair<uint64_t, uint64_t>{3, 6}, {UINT64_MAX - 4, 13}}) {
      rig.run(kernel, {a, b});
      Words expected;
      for (int form = 0; form < 2; ++form)
        expected.insert(expected.end(), {a + b, a - b, a * b, a & b, a | b, a ^ b, a << b, a >> b});
      for (int form = 0; form < 2; ++form)
        expected.insert(expected.end(), {a + 9, a - 9, a * 65535});
      expected.insert(expected.end(), {~a, UINT64_MAX, a + 1});
      EXPECT_EQ(results.read(), expected);
    }
  });
}

TEST(CcuVariables, ConstructionAliasesAssignmentCopiesAndMovingRebinds) {
  on_one_rig([](const Rig& rig) {
    Results results;
    rig.run([&] {
      Variable original = constant(1), alias = original, copy, rebound = constant(2);
      const Variable left_behind = rebound;
      copy = original;
      rebound = Variable(original);
      alias = 5;
      for (const Variable& each : {original, copy, rebound, left_behind}) results.put(each);
      Variable{copy} = original;
      results.put(copy);
    });
    EXPECT_THAT(results.read(), ElementsAre(5, 1, 5, 2, 5));
  });
}

TEST(CcuVariables, ArgumentsAreLoadedAtTheStart) {
  on_one_rig([](const Rig& rig) {
    Results results;
    Words arguments(40);
    std::iota(arguments.begin(), arguments.end(), 7);
    rig.run(
        [&] {
          Array<Variable> loaded(40);
          for (uint32_t i = 0; i < loaded.size(); ++i) results.put(loaded[i]);
          CCU_IF(constant(0) != 0) {
            for (uint32_t i = 0; i < loaded.size(); ++i) LoadArg(loaded[i], i);
          }
        },
        arguments);
    EXPECT_EQ(results.read(), arguments);
  });
}

TEST(CcuVariables, EveryFormOfLoadAndStoreMovesWords) {
  on_one_rig([](const Rig& rig) {
    const Words from = {1, 2, 3, 4, 5, 6};
    Words to(7);
    rig.run([&] {
      Variable one, other;
      Array<Variable> some(3), more(2);
      Load(address_of(&from[0]), one);
      Load(constant(address_of(&from[1])), other);
      Load(address_of(&from[2]), some, 2);
      Load(constant(address_of(&from[4])), more, 2);
      Store(address_of(&to[0]), more, 2);
      Store(constant(address_of(&to[2])), some, 2);
      Store(address_of(&to[4]), other);
      Store(constant(address_of(&to[5])), one);
    });
    EXPECT_THAT(to, ElementsAre(5, 6, 3, 4, 2, 1, 0));
  });
}

TEST(CcuAddresses, EveryOperatorAddressesMemory) {
  on_one_rig([](const Rig& rig) {
    std::vector<uint8_t> from(64), to(9);
    std::iota(from.begin(), from.end(), 0);
    rig.run([&] {
      const LocalAddr base = local(from.data()), source;
      const Variable three = constant(3);
      const Address &p = source.addr, &q = base.addr, ten;
      ten = 10;
      Event done;
      uint8_t* next = to.data();
      // clang-format off
      for (const auto& step : std::vector<Rig::Body>{
               [&] { p = address_of(&from[1]); }, [&] { p = constant(address_of(&from[2])); },
               [&] { p = q + three; }, [&] { p = three + q; }, [&] { p = q + ten; },
               [&] { p = q + 20; }, [&] { p += three; }, [&] { p += ten; }, [&] { p = q; }}) {
        // clang-format on
        source = base;
        step();
        LocalCopy(local(next++), source, constant(1), done);
        EventWait(done);
      }
    });
    EXPECT_THAT(to, ElementsAre(1, 2, 3, 3, 10, 20, 3, 10, 0));
  });
}

TEST(CcuControl, EveryComparisonBranches) {
  on_one_rig([](const Rig& rig) {
    Results results;
    const auto kernel = rig.kernel([&] {
      const Variable a = argument(0), b = constant(5), taken;
      for (const CondExpr& condition : {a == b, a != b, (a < b), a <= b, (a > b), a >= b, a == 5,
                                        a != 5, (a < 5), a <= 5, (a > 5), a >= 5}) {
        CCU_IF(condition) { taken = 1; }
        CCU_ELSE { taken = 0; }
        results.put(taken);
      }
    });
    for (const uint64_t a : Words{4, 5, UINT64_MAX}) {
      rig.run(kernel, {a});
      Words expected;
      for (int form = 0; form < 2; ++form)
        expected.insert(expected.end(), {a == 5, a != 5, (a < 5), a <= 5, (a > 5), a >= 5});
      EXPECT_EQ(results.read(), expected);
    }
  });
}

TEST(CcuControl, LoopsNestAndDoRunsOnce) {
  on_one_rig([](const Rig& rig) {
    Results results;
    const auto kernel = rig.kernel([&] {
      const Variable n = argument(0), i = constant(0), j, below = constant(0), others = constant(0);
      CCU_DO {
        j = 0;
        CCU_WHILE(j < n) {
          CCU_IF(j < i) { below += 1; }
          CCU_ELSE { others += 1; }
          j += 1;
        }
        i += 1;
      }
      CCU_WHILE(i < n);  // NOLINT(bugprone-suspicious-semicolon)
      CCU_WHILE(i < 3) { i += 10; }
      for (const Variable& each : {i, below, others}) results.put(each);
    });
    rig.run(kernel, {0});
    EXPECT_THAT(results.read(), ElementsAre(11, 0, 0));
    rig.run(kernel, {5});
    EXPECT_THAT(results.read(), ElementsAre(5, 10, 15));
  });
}

int recordings = 0;
Func store_next([](Variable to, Variable& value) {
  ++recordings;
  value += 1;
  Store(std::move(to), value);
});

TEST(CcuFunc, IsRecordedOnceForEachKernelAndCopiesItsArguments) {
  on_one_rig([](const Rig& rig) {
    for (const int kernels : {1, 2}) {
      Words to(3);
      rig.run([&] {
        const Variable value = constant(10);
        CCU_IF(value == 0) { EXPECT_OK(CallFunc<store_next>(constant(address_of(&to[0])), value)); }
        EXPECT_OK(CallFunc<store_next>(constant(address_of(&to[1])), value));
        EXPECT_OK(CallFunc<store_next>(constant(address_of(&to[2])), value));
      });
      EXPECT_THAT(to, ElementsAre(0, 11, 11));
      EXPECT_EQ(recordings, kernels);
    }
  });
}

// Three loops copy single ints through buffers: loop j, copy k, iteration i moves 100j + 10k + i.
TEST(CcuLoopGroup, BothFormsRunExactlyTheirInstances) {
  on_one_rig([](const Rig& rig) {
    const Ints from = ramp(0, 300);
    Ints to;
    const auto expect_moved = [&](int loops, int first_cloned, int clones, int iterations) {
      for (int at = 0; at < 300; ++at) {
        const int j = at / 100, k = at / 10 % 10, i = at % 10;
        const bool moved = j < loops && k <= (j < first_cloned ? 0 : clones) && i < iterations;
        EXPECT_EQ(std::exchange(to[at], -1), moved ? at : -1) << loops << first_cloned << clones;
      }
    };
    const auto loops_of = [&](auto& config) {
      Array<CcuBuffer> buffers(30);
      Array<Event> events(30);
      std::vector<Loop> loops;
      for (int j = 0; j < 3; ++j) {
        const LocalAddr source = local(&from[100 * j]), target = local(&to[100 * j]);
        const Variable bytes = constant(4);
        loops.emplace_back(config, Func([&] {
                             LocalCopy(buffers[j], source, bytes, events[j]);
                             EventWait(events[j]);
                             LocalCopy(target, buffers[j], bytes, events[j]);
                             EventWait(events[j]);
                           }));
      }
      return loops;
    };
    to = blank(300);
    const auto packed = rig.kernel([&] {
      Variable config = argument(0), parallel = argument(1),
               offsets = constant(offset_word(40, 3, 3));
      LoopGroup(parallel, offsets, 15, loops_of(config));
    });
    for (uint32_t first_cloned = 0; first_cloned <= 3; ++first_cloned) {
      for (const uint32_t clones : {0, 1, 4}) {
        for (int loops = 0; loops <= 3; ++loops) {
          rig.run(packed, {loop_word(loops + 1, 4), parallel_word(loops, first_cloned, clones)});
          expect_moved(loops, first_cloned, clones, loops + 1);
        }
        rig.run([&] {
          const LoopConfig config{4, 7};
          LoopGroup({clones, first_cloned, 40, 3, 3}, 15, loops_of(config));
        });
        expect_moved(3, first_cloned, clones, 7);
      }
    }
  });
}

TEST(CcuLoopGroup, ALoopServesSeveralGroupsAndReadsItsRegistersEachTime) {
  on_one_rig([](const Rig& rig) {
    const Ints from = ramp(0, 8);
    Ints to = blank(8);
    rig.run([&] {
      const LocalAddr source = local(from.data()), target = local(to.data());
      Variable config = constant(loop_word(2, 4)), bytes = constant(4), skip = constant(16);
      Event done;
      const Loop loop(config, Func([&] {
                        LocalCopy(target, source, bytes, done);
                        EventWait(done);
                      }));
      LoopGroup(LoopGroupConfig{}, 1, {loop});
      target.addr += skip;
      config = loop_word(3, 4);
      LoopGroup(LoopGroupConfig{}, 1, {loop});
    });
    EXPECT_THAT(to, ElementsAre(0, 1, -1, -1, 0, 1, 2, -1));
  });
}

// Each copy of the first loop waits for a transfer of the second, which then waits for it in turn.
TEST(CcuLoopGroup, InstancesAdvanceTogether) {
  on_one_rig([](const Rig& rig) {
    const Ints from = ramp(0, 12);
    Ints to = blank(12);
    rig.run([&] {
      const LocalAddr source = local(from.data()), target = local(to.data());
      const Variable bytes = constant(4);
      Array<CcuBuffer> buffers(3);
      Array<Event> events(3);
      const Loop consumer({4, 4}, Func([&] {
                            EventWait(events[0], 1);
                            LocalCopy(target, buffers[0], bytes, events[0], 2);
                          }));
      const Loop producer({4, 4}, Func([&] {
                            LocalCopy(buffers[0], source, bytes, events[0], 1);
                            EventWait(events[0], 2);
                          }));
      LoopGroup({2, 0, 16, 1, 1}, 6, {consumer, producer});
    });
    EXPECT_EQ(to, from);
  });
}

template <class Out, class In>
std::vector<Out> combine(const Rig& rig, const std::vector<std::vector<In>>& inputs,
                         HcclDataType in_type, HcclDataType out_type, HcclReduceOp op) {
  std::vector<Out> result(inputs[0].size());
  rig.run([&] {
    Array<CcuBuffer> buffers(8);
    Event done;
    const Variable bytes = constant(result.size() * sizeof(In));
    for (size_t i = 0; i < inputs.size(); ++i)
      LocalCopy(buffers[i], local(inputs[i].data()), bytes, done, 1 << i);
    EventWait(done, (1 << inputs.size()) - 1);
    LocalReduce(buffers.data(), inputs.size(), in_type, out_type, op, bytes, done);
    EventWait(done);
    LocalCopy(local(result.data()), buffers[0], constant(result.size() * sizeof(Out)), done);
    EventWait(done);
  });
  return result;
}

TEST(CcuReductions, BuffersCombineByEveryTypeAndOperation) {
  on_one_rig([](const Rig& rig) {
    const auto each_op = [&]<class T>(HcclDataType type, T a, T b, T sum) {
      const std::vector<std::vector<T>> inputs = {{a, b}, {b, a}};
      EXPECT_THAT(combine<T>(rig, inputs, type, type, HCCL_REDUCE_SUM), Each(sum)) << type;
      EXPECT_THAT(combine<T>(rig, inputs, type, type, HCCL_REDUCE_MIN), Each(a)) << type;
      EXPECT_THAT(combine<T>(rig, inputs, type, type, HCCL_REDUCE_MAX), Each(b)) << type;
    };
    each_op(HCCL_DATA_TYPE_INT8, int8_t{-2}, int8_t{5}, int8_t{3});
    each_op(HCCL_DATA_TYPE_UINT8, uint8_t{2}, uint8_t{200}, uint8_t{202});
    each_op(HCCL_DATA_TYPE_INT16, int16_t{-2}, int16_t{500}, int16_t{498});
    each_op(HCCL_DATA_TYPE_INT32, -2, 70000, 69998);
    each_op(HCCL_DATA_TYPE_FP32, -2.F, 0.5F, -1.5F);
    // -1, 2 and 1.
    each_op(HCCL_DATA_TYPE_FP16, uint16_t{0xbc00}, uint16_t{0x4000}, uint16_t{0x3c00});
    each_op(HCCL_DATA_TYPE_BFP16, uint16_t{0xbf80}, uint16_t{0x4000}, uint16_t{0x3f80});
  });
}

TEST(CcuReductions, HalfSumsAreRoundedOnceAndWideOnesRunOn) {
  on_one_rig([](const Rig& rig) {
    // 2048 + 1 + 1, where 2049 would round down.
    const std::vector<std::vector<uint16_t>> halves = {{0x6800}, {0x3c00}, {0x3c00}};
    EXPECT_THAT(
        combine<uint16_t>(rig, halves, HCCL_DATA_TYPE_FP16, HCCL_DATA_TYPE_FP16, HCCL_REDUCE_SUM),
        Each(0x6801));
    EXPECT_THAT(
        combine<float>(rig, halves, HCCL_DATA_TYPE_FP16, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM),
        Each(2050));

    std::vector<std::vector<int8_t>> bytes(8, std::vector<int8_t>(4096));
    std::vector<float> sums(4096);
    for (int from = 0; from < 8; ++from) {
      for (int i = 0; i < 4096; ++i)
        sums[i] += bytes[from][i] = static_cast<int8_t>(i % 251 + from);
    }
    EXPECT_EQ(combine<float>(rig, bytes, HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM),
              sums);
  });
}

TEST(CcuEvents, AWaitClearsOnlyItsBits) {
  on_one_rig([](const Rig& rig) {
    Ints sum = {1};
    const Ints term = {2};
    const auto kernel = rig.kernel([&] {
      Event event;
      EventRecord(event, 0x8001);
      EventWait(event, 1);
      LocalReduce(local(sum.data()), local(term.data()), constant(4), HCCL_DATA_TYPE_INT32,
                  HCCL_REDUCE_SUM, event);
      EventWait(event, 0x8001);
    });
    rig.run(kernel);
    rig.run(kernel);
    EXPECT_THAT(sum, ElementsAre(5));
  });
}

TEST(CcuEvents, LinkedKernelsAdvanceTogetherAndShareWhatTheHostReserved) {
  on_one_rig([](const Rig& rig) {
    CcuVariableHandle variables = 0;
    CcuEventHandle events = 0;
    ASSERT_OK(HcommCcuVariableAlloc(rig.instance, 0, 2, &variables));
    ASSERT_OK(HcommCcuEventAlloc(rig.instance, 0, 2, &events));
    Results results;
    const auto doubler = rig.kernel([&] {
      const Array<Variable> shared(variables, 2);
      const Array<Event> replies(events, 2);
      const Variable round = constant(0);
      CCU_WHILE(round < 5) {
        EventWait(std::string("turn").c_str(), 4);
        shared[1] *= 2;
        EventRecord(replies[1]);
        round += 1;
      }
    });
    const auto asker = rig.kernel([&] {
      const Variable shared(variables, 1);
      shared = 0;
      for (int round = 0; round < 5; ++round) {
        shared += 1;
        EventRecord("turn", 4);
        EventWait(Event(events, 1));
      }
    });
    aclrtStream other = new_stream();
    ThreadHandle thread = 0;
    ASSERT_OK(HcclThreadAcquireWithStream(rig.comm, COMM_ENGINE_CCU, other, 0, &thread));
    ASSERT_OK(HcommCcuKernelLaunch(thread, doubler, nullptr, 0));
    rig.run(asker);
    EXPECT_OK(aclrtDestroyStream(other));
    rig.run([&] { results.put(Variable(variables, 1)); });
    EXPECT_THAT(results.read(), ElementsAre(62));
  });
}

}  // namespace
}  // namespace tutti::test
