// What is refused at registration or launch, and what a check reports.

#include <ccu/all_gather.hpp>
#include <ccu/all_reduce.hpp>
#include <ccu/reduce_scatter.hpp>

#include "rig.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using example::Ends;
using example::leave_together;
using ::testing::HasSubstr;

CcuResult thrown_by(const Rig::Body& body) {
  try {
    body();
  } catch (const detail::CcuException& error) {
    return error.code();
  }
  return CCU_SUCCESS;
}

Func nothing([] {});
Func takes_one([](const Variable&) {});
Func calls_another([] { CallFunc<nothing>(); });

TEST(CcuRefusals, TheLanguageNeedsARegistration) {
  on_one_rig([](const Rig& rig) {
    EXPECT_EQ(thrown_by([] { Variable(); }), CCU_E_PTR);
    EXPECT_EQ(EventRecord("tag"), CCU_E_PTR);
    EXPECT_EQ(CallFunc<nothing>(), CCU_E_PTR);

    std::optional<Variable> stale;
    EXPECT_OK(rig.try_add([&] { stale.emplace(); }));
    EXPECT_OK(rig.try_add([&] {
      Variable fresh;
      EXPECT_EQ(LoadArg(*stale, 0), CCU_E_NOT_FOUND);
      EXPECT_EQ(thrown_by([&] { fresh = *stale; }), CCU_E_NOT_FOUND);
    }));
  });
}

TEST(CcuRefusals, PrimitivesAndConstructorsGiveTheirCodes) {
  on_rigs(2, Mode::threads, Check::off, [](const Rig& rig) {
    CcuVariableHandle reserved = 0;
    ASSERT_OK(HcommCcuVariableAlloc(rig.instance, 0, 2, &reserved));
    EXPECT_OK(rig.try_add([&] {
      Variable v;
      Event e;
      Array<Variable> two(2), none(0);
      Array<CcuBuffer> buffers(9);
      const auto combine = [&](CcuBuffer* first, uint32_t count) {
        return LocalReduce(first, count, HCCL_DATA_TYPE_FP32, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM,
                           v, e);
      };
      EXPECT_EQ(EventWait(nullptr), CCU_E_PTR);
      EXPECT_EQ(NotifyRecord(12345, 0), CCU_E_NOT_FOUND);
      EXPECT_EQ(NotifyWait(rig.next(), 8), CCU_E_PARA);
      EXPECT_EQ(WriteVariableWithNotify(rig.next(), v, 8, 0), CCU_E_PARA);
      EXPECT_EQ(Load(v, two, 0), CCU_E_PARA);
      EXPECT_EQ(Store(v, two, 3), CCU_E_PARA);
      EXPECT_EQ(combine(nullptr, 2), CCU_E_PARA);
      EXPECT_EQ(combine(buffers.data(), 0), CCU_E_PARA);
      EXPECT_EQ(CallFunc<takes_one>(v, v), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { combine(buffers.data(), 9); }), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { GetResByChannel<Variable>(rig.next(), 8); }), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { GetResByChannel<Variable>(0, 0); }), CCU_E_PTR);
      EXPECT_EQ(thrown_by([&] { Variable(5); }), CCU_E_NOT_FOUND);
      EXPECT_EQ(thrown_by([&] { Event{reserved}; }), CCU_E_NOT_FOUND);
      EXPECT_EQ(thrown_by([&] { Variable(reserved, 2); }), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { CallFunc<calls_another>(); }), CCU_E_INTERNAL);
      EXPECT_EQ(thrown_by([&] { Loop({0, 1}, calls_another); }), CCU_E_INTERNAL);
      EXPECT_EQ(thrown_by([&] { Loop({0, 1}, takes_one); }), CCU_E_PARA);
      const Loop loop({0, 1}, Func([&] { EXPECT_EQ(EventRecord(e), CCU_E_NOT_SUPPORT); }));
      EXPECT_EQ(thrown_by([&] { LoopGroup(v, v, 0, {}); }), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { LoopGroup(v, v, 1, {loop, loop}); }), CCU_E_PARA);
      EXPECT_EQ(thrown_by([&] { LoopGroup(LoopGroupConfig{2}, 2, {loop}); }), CCU_E_PARA);
    }));
  });
}

TEST(CcuRefusals, AKernelThatCannotRunIsNotRegistered) {
  on_one_rig([](const Rig& rig) {
    const auto refused = [&](CcuResult code, const char* words, const Rig::Body& body) {
      EXPECT_REFUSED(rig.try_add(body), code, words);
    };
    const auto combining = [](HcclDataType from, HcclDataType to, HcclReduceOp op) {
      return [=] {
        Array<CcuBuffer> buffers(2);
        EXPECT_EQ(LocalReduce(buffers.data(), 2, from, to, op, Variable(), Event()),
                  CCU_E_NOT_SUPPORT);
      };
    };
    refused(CCU_E_NOT_SUPPORT, "type 5",
            combining(HCCL_DATA_TYPE_INT64, HCCL_DATA_TYPE_INT64, HCCL_REDUCE_SUM));
    refused(CCU_E_NOT_SUPPORT, "operation 1",
            combining(HCCL_DATA_TYPE_FP32, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_PROD));
    refused(CCU_E_NOT_SUPPORT, "wider",
            combining(HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_MAX));
    refused(CCU_E_NOT_SUPPORT, "wider",
            combining(HCCL_DATA_TYPE_FP32, HCCL_DATA_TYPE_FP16, HCCL_REDUCE_SUM));
    refused(CCU_E_INTERNAL, "mine", [] { throw std::runtime_error("mine"); });
    refused(CCU_E_INTERNAL, "exception", [] { throw 1; });
    refused(CCU_E_INTERNAL, "HcommCcuVariableAlloc", [] { Variable(5); });
    refused(CCU_E_UNAVAIL, "65536 Variables", [] { Array<Variable>{UINT32_MAX}; });
    refused(CCU_E_UNAVAIL, "16384 Events", [] { Array<Event>{16385}; });
    refused(CCU_E_UNAVAIL, "4096 CcuBuffers", [] { Array<CcuBuffer>{4097}; });
    refused(CCU_E_UNAVAIL, "256 arguments", [] { LoadArg(Variable(), 256); });
    refused(CCU_E_UNAVAIL, "1024 instances", [] {
      LoopGroup(LoopGroupConfig{1024}, 2000, {Loop({0, 1}, nothing)});
    });
    refused(CCU_E_PARA, "gap", [] { argument(0), argument(2); });
    refused(CCU_E_PARA, "CCU_ELSE", [] {
      const Variable v;
      CCU_IF(v == 0) {}
      v = 1;
      CCU_ELSE {}
    });
    refused(CCU_E_PARA, "CCU_DO", [] {
      CCU_DO {}
    });
    refused(CCU_E_PARA, "no body", [] {
      const Variable v;
      CCU_DO {}
      CCU_WHILE(v == 0) { v = 1; }
    });
    refused(CCU_E_PARA, "break or return", [] {
      CCU_WHILE(Variable() == 0) { break; }
    });
    rig.run([] { Array<CcuBuffer>{4096}, Array<Event>{16384}, Array<Variable>{65536}; });
  });
}

TEST(CcuRefusals, HostCallsGiveTheirCodes) {
  on_rigs(2, Mode::processes, Check::off, [](const Rig& rig) {
    CcuResult (*takes_nothing)() = [] { return LoadArg(Variable(), 0); };
    CcuResult (*fails)() = [] { return EventWait(nullptr); };
    CcuKernelHandle kernel = 0;
    const auto add = [&](CcuResult (*function)(), uint32_t die = 0, uint32_t count = 0) {
      return HcommCcuKernelRegister(rig.instance, die, "k", reinterpret_cast<void*>(function),
                                    nullptr, count, &kernel);
    };
    uint64_t word = 0;
    EXPECT_EQ(add(takes_nothing), CCU_E_INTERNAL);
    EXPECT_EQ(HcommCcuKernelRegisterEnd(rig.instance), CCU_E_INTERNAL);
    EXPECT_OK(HcommCcuKernelRegisterStart(rig.instance));
    EXPECT_EQ(HcommCcuKernelRegisterStart(rig.instance), CCU_E_INTERNAL);
    EXPECT_OK(add(takes_nothing));
    EXPECT_EQ(add(nullptr), CCU_E_PTR);
    EXPECT_EQ(add(takes_nothing, 1), CCU_E_PARA);
    EXPECT_EQ(add(takes_nothing, 0, 1), CCU_E_PTR);
    EXPECT_EQ(add(takes_nothing, 0, 2), CCU_E_PARA);
    EXPECT_REFUSED(add(fails), CCU_E_PTR, "notifyTag");
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, kernel, &word, 1), CCU_E_INTERNAL);
    EXPECT_OK(HcommCcuKernelRegisterEnd(rig.instance));

    EXPECT_EQ(HcommCcuKernelLaunch(0, kernel, &word, 1), CCU_E_PARA);
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, 0, &word, 1), CCU_E_PARA);
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, kernel + 1, &word, 1), CCU_E_PTR);
    EXPECT_EQ(HcommCcuKernelLaunch(kernel, rig.thread, &word, 1), CCU_E_PTR);
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, kernel, nullptr, 1), CCU_E_PTR);
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, kernel, &word, 0), CCU_E_INTERNAL);
    rig.run(kernel, {1});

    EXPECT_EQ(HcommCcuGetMemToken(0, 8, &word), CCU_E_PARA);
    EXPECT_EQ(HcommCcuGetMemToken(address_of(&word), 0, &word), CCU_E_PARA);
    EXPECT_EQ(HcommCcuGetMemToken(address_of(&word), 8, nullptr), CCU_E_PTR);
    EXPECT_EQ(HcommCcuGetMemToken(0x1000, 8, &word), CCU_E_RUNTIME);
    EXPECT_EQ(HcommCcuVariableAlloc(rig.instance, 1, 1, &word), CCU_E_PARA);
    EXPECT_EQ(HcommCcuEventAlloc(rig.instance, 0, 16385, &word), CCU_E_UNAVAIL);

    uint32_t* layers = nullptr;
    CommLink* links = nullptr;
    uint32_t count = 0;
    EXPECT_OK(HcclRankGraphGetLayers(rig.comm, &layers, &count));
    EXPECT_THAT(std::vector(layers, layers + count), ::testing::ElementsAre(0));
    EXPECT_OK(HcclRankGraphGetLinks(rig.comm, 0, 0, 1, &links, &count));
    EXPECT_TRUE(count == 1 && links->linkAttr.linkProtocol == COMM_PROTOCOL_UBC_CTP);
    EXPECT_EQ(HcclRankGraphGetLinks(rig.comm, 0, 0, 2, &links, &count), HCCL_E_PARA);

    std::vector<HcclChannelDesc> descs(513, {.remoteRank = 1 - rig.rank});
    Words channels(513);
    EXPECT_REFUSED(
        HcclChannelAcquire(rig.comm, COMM_ENGINE_CCU, descs.data(), 513, channels.data()),
        HCCL_E_PARA, "512 channels");
    descs[0].remoteRank = rig.rank;
    EXPECT_EQ(HcclChannelAcquire(rig.comm, COMM_ENGINE_CCU, descs.data(), 1, &word), HCCL_E_PARA);
    EXPECT_EQ(HcclThreadAcquireWithStream(rig.comm, CommEngine{}, nullptr, 0, &word),
              HCCL_E_NOT_SUPPORT);
  });
}

TEST(CcuRefusals, HandlesEndWithTheirCommunicator) {
  on_one_rig([](const Rig& rig) {
    HcclRootInfo root;
    HcclComm other = nullptr;
    ASSERT_OK(HcclGetRootInfo(&root));
    ASSERT_OK(HcclCommInitRootInfo(1, &root, 0, &other));
    const Rig gone(other);
    const auto kernel = gone.kernel([] {});
    ASSERT_OK(HcclCommDestroy(other));
    EXPECT_EQ(HcommCcuKernelLaunch(rig.thread, kernel, nullptr, 0), CCU_E_PTR);
    EXPECT_EQ(HcommCcuKernelRegisterStart(gone.instance), CCU_E_PTR);
  });
}

TEST(CcuRefusals, PackedWordsThatExceedTheGroupFailEvenUnchecked) {
  for (const auto& wrong :
       {std::pair{parallel_word(2, 0, 0), "more loops"}, {parallel_word(1, 0, 4), "maxLoopNum"}}) {
    on_one_rig([&](const Rig& rig) {
      const auto kernel = rig.kernel([] {
        Variable parallel = argument(0), offsets = constant(0);
        LoopGroup(parallel, offsets, 4, {Loop({0, 1}, nothing)});
      });
      rig.run(kernel, {parallel_word(1, 0, 3)});
      EXPECT_THAT(rig.attempt(kernel, {wrong.first}), HasSubstr(wrong.second));
    });
  }
}

// The check

struct Mesh {
  uint32_t me, n;
  ChannelHandle ch[16];
};

/// The example of the language's specification.
CcuResult PullAllGather(CcuKernelArg raw) {
  const Mesh& m = *static_cast<Mesh*>(raw);
  auto peers = [&](auto f) {
    for (uint32_t p = 0; p < m.n; ++p)
      if (p != m.me) f(m.ch[p]);
  };
  Array<Variable> a(5);  // in, its token, out, its token, bytes per rank
  for (uint32_t i = 0; i < 5; ++i) LoadArg(a[i], i);
  CCU_IF(a[4] != 0) {
    peers([&](ChannelHandle c) {
      WriteVariableWithNotify(c, a[0], 0, 0, 1);
      WriteVariableWithNotify(c, a[1], 1, 0, 2);
    });
    LocalAddr own, to;
    RemoteAddr from;
    Event done;
    own.addr = a[0];
    own.token = a[1];
    to.addr = a[2];
    to.token = a[3];
    for (uint32_t p = 0; p < m.n; ++p) {
      if (p == m.me) {
        LocalCopy(to, own, a[4], done, 1U << p);
      } else {
        Variable at = GetResByChannel<Variable>(m.ch[p], 0),
                 key = GetResByChannel<Variable>(m.ch[p], 1);
        NotifyWait(m.ch[p], 0, 3);
        from.addr = at;
        from.token = key;
        Read(m.ch[p], to, from, a[4], done, 1U << p);
      }
      to.addr += a[4];
    }
    EventWait(done, (1U << m.n) - 1);
    peers([](ChannelHandle c) { NotifyRecord(c, 1); });
    peers([](ChannelHandle c) { NotifyWait(c, 1); });
  }
  return CCU_SUCCESS;
}

TEST(CcuCheck, PassesTheSpecificationsExample) {
  const std::string log = standard_error_of([] {
    for (const Mode mode : {Mode::processes, Mode::threads}) {
      on_rigs(3, mode, Check::by_default, [](const Rig& rig) {
        Mesh mesh{rig.rank, rig.size};
        std::ranges::copy(rig.channels, mesh.ch);
        const auto kernel = rig.kernel([&] { EXPECT_OK(PullAllGather(&mesh)); });
        const OnDevice in(ramp(rig.rank, 100)), out(blank(300));
        for (const uint64_t bytes : {400, 0, 400}) {
          rig.run(kernel, {address_of(in), token_for(in, 400), address_of(out),
                           token_for(out, 1200), bytes});
        }
        EXPECT_EQ(out.read(), ramp(0, 300));
      });
    }
  });
  EXPECT_EQ(log, "");
}

TEST(CcuCheck, PassesOurExamples) {
  const std::string log = standard_error_of([] {
    on_rigs(3, Mode::processes, Check::by_default, [](const Rig& rig) {
      constexpr uint64_t kBlock = 10001;
      const Ints zeros(3 * kBlock);
      const OnDevice in(zeros), out(zeros);
      const example::Buffers b{address_of(in), address_of(out), token_for(in, in.bytes())};
      rig.run(rig.add("all_gather", example::all_gather), {b.in, b.out, b.token, 4 * kBlock});
      rig.run(rig.add("reduce_scatter", example::reduce_scatter),
              {b.in, b.out, b.token, 4 * kBlock});
      launch_all_reduce(rig, rig.add("all_reduce", example::all_reduce), b, 3 * kBlock);
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
    });
  });
  EXPECT_EQ(log, "");
}

/// What a faulty kernel has to work with, after two ranks have exchanged their buffers.
struct Stage : Ends {
  explicit Stage(const Rig& rig)
      : Ends(rig), channel(rig.next()), far(peer_out[1 - rig.rank]), freed_token(argument(3)) {}

  void copy(const Variable& length) const {
    LocalCopy(out, in, length, done);
    EventWait(done);
  }
  void write() const {
    Write(channel, far, in, bytes, done);
    EventWait(done);
  }
  void in_copies(const LoopGroupConfig& config, const LoopConfig& each = {0, 1}) const {
    const Loop loop(each, Func([&] {
                      LocalCopy(buffers[0], in, bytes, events[0]);
                      EventWait(events[0]);
                      LocalCopy(out, buffers[0], bytes, events[0]);
                      EventWait(events[0]);
                    }));
    LoopGroup(config, 200, {loop});
  }
  static void packed(uint64_t loop, uint64_t parallel, uint64_t offsets) {
    Variable a = constant(loop), b = constant(parallel), c = constant(offsets);
    LoopGroup(b, c, 1, {Loop(a, nothing)});
  }

  ChannelHandle channel;
  RemoteAddr far;
  Variable freed_token;
  Variable bytes = constant(64);
  Event done;
  Array<CcuBuffer> buffers{2};
  Array<Event> events{3};
};

/// What both ranks' first launch says of a kernel.
void expect_report(const std::function<void(Stage&)>& body,
                   const ::testing::Matcher<std::string>& matcher,
                   Check check = Check::by_default) {
  on_rigs(2, Mode::processes, check, [&](const Rig& rig) {
    const OnDevice in(blank(4096)), out(blank(4096));
    uint64_t freed_token = 0;
    {
      const OnDevice freed(blank(1));
      freed_token = token_for(freed, 4);
    }
    const auto kernel = rig.kernel([&] {
      Stage stage(rig);
      body(stage);
      leave_together(rig);
    });
    EXPECT_THAT(
        rig.attempt(kernel, {address_of(in), address_of(out), token_for(in, 4), freed_token}),
        matcher);
  });
}

TEST(CcuCheck, PassesWhatTheMistakesAreMadeFrom) {
  const std::string log = standard_error_of([] {
    expect_report(
        [](Stage& s) {
          s.copy(s.bytes);
          s.in_copies({1, 0, 64, 1, 1}, {128, 3});
          Stage::packed(loop_word(1, 0), parallel_word(1, 0, 0), 0);
          for (int i = 0; i < 2; ++i) {
            LocalReduce(s.buffers.data(), 2, HCCL_DATA_TYPE_INT8, HCCL_DATA_TYPE_FP32,
                        HCCL_REDUCE_SUM, s.bytes, s.done);
            EventWait(s.done);
          }
          LocalCopy(s.buffers[0], s.in, constant(8192), s.done);
          EventWait(s.done);
          s.far.addr = s.far.addr + 1024;
          s.write();
        },
        "");
  });
  EXPECT_THAT(log, Not(HasSubstr("without a pass")));
}

struct Mistake {
  const char* name;
  const char* words;
  void (*body)(Stage&);
};

std::ostream& operator<<(std::ostream& stream, const Mistake& mistake) {
  return stream << mistake.name;
}

constexpr auto kFloat = HCCL_DATA_TYPE_FP32;

// clang-format off
const Mistake kMistakes[] = {
    {"Deadlock", "notify 2 (channel to rank", [](Stage& s) { NotifyWait(s.channel, 2); NotifyRecord(s.channel, 2); }},
    {"WrongMask", "deadlock", [](Stage& s) { NotifyRecord(s.channel, 2, 1); NotifyWait(s.channel, 2, 2); }},
    {"LeftOverBit", "signal", [](Stage& s) { NotifyRecord(s.channel, 2); }},
    {"SharedBit", "'s event 0", [](Stage& s) { LocalCopy(s.buffers[0], s.in, s.bytes, s.done); s.copy(s.bytes); }},
    {"Race", "race", [](Stage& s) { s.write(); s.copy(s.bytes); }},
    {"EarlyNotify", "race", [](Stage& s) {
       Write(s.channel, s.far, s.in, s.bytes, s.events[0]);
       NotifyRecord(s.channel, 2);
       NotifyWait(s.channel, 2);
       s.copy(s.bytes);
       EventWait(s.events[0]);
     }},
    {"EarlyRead", "'s variable 4", [](Stage& s) {
       WriteVariableWithNotify(s.channel, s.bytes, 4, 2);
       const Variable early = GetResByChannel<Variable>(s.channel, 4);
       s.bytes = early;
       NotifyWait(s.channel, 2);
     }},
    {"CopiesShareABuffer", "'s CcuBuffer 0", [](Stage& s) { s.in_copies({1, 0, 64, 0, 1}); }},
    {"CopiesOverrunBuffers", "Array of CcuBuffers", [](Stage& s) { s.in_copies({2, 0, 64, 1, 1}); }},
    {"CopiesOverrunEvents", "Array of Events", [](Stage& s) { s.in_copies({1, 0, 64, 1, 3}); }},
    {"GroupFieldOverflows", "LoopGroupConfig overflows", [](Stage& s) { s.in_copies({0, 0, 0, 2048, 0}); }},
    {"LoopFieldOverflows", "LoopConfig overflows", [](Stage& s) { s.in_copies({}, {0, 8192}); }},
    {"LoopWordOverflows", "loopCfg has bits", [](Stage&) { Stage::packed(loop_word(1, 1ULL << 32), parallel_word(1, 0, 0), 0); }},
    {"ParallelWordOverflows", "parallelCfg has bits", [](Stage&) { Stage::packed(1, parallel_word(1, 0, 128), 0); }},
    {"OffsetWordOverflows", "offsetCfg has bits", [](Stage&) { Stage::packed(1, 0, offset_word(1ULL << 32, 0, 0)); }},
    {"NoIterations", "iterNum is zero", [](Stage& s) { s.in_copies({}, {0, 0}); }},
    {"LoopInNoGroup", "no LoopGroup", [](Stage&) { Loop({0, 1}, nothing); }},
    {"BranchInALoop", "no control flow", [](Stage& s) { LoopGroup({}, 1, {Loop({0, 1}, Func([&] { CCU_IF(s.bytes == 0) {} }))}); }},
    {"ZeroLength", "length is zero", [](Stage& s) { s.copy(constant(0)); }},
    {"LongerThanABuffer", "end of the CcuBuffer", [](Stage& s) { LocalCopy(s.buffers[1], s.in, constant(4097), s.done); }},
    {"LongerThanRemoteAllows", "256 MiB", [](Stage& s) { s.bytes = (256 << 20) + 1; s.write(); }},
    {"BeyondThePeersMemory", "bounds", [](Stage& s) { s.far.addr += constant(1 << 30); s.write(); }},
    {"FractionalElement", "whole number", [](Stage& s) { LocalReduce(s.out, s.in, constant(6), kFloat, HCCL_REDUCE_SUM, s.done); }},
    {"OneBufferCombined", "two or more", [](Stage& s) { LocalReduce(s.buffers.data(), 1, kFloat, kFloat, HCCL_REDUCE_SUM, s.bytes, s.done); }},
    {"Overlap", "overlap", [](Stage& s) { s.out.addr = s.in.addr + 63; s.copy(s.bytes); }},
    {"NoToken", "not from HcommCcuGetMemToken", [](Stage& s) { s.far.token = 0; s.write(); }},
    {"OwnTokenForThePeer", "remote token is not rank", [](Stage& s) { s.far.token = s.in.token; s.write(); }},
    {"PeersTokenForOwn", "local token is not rank", [](Stage& s) { s.in.token = s.far.token; s.write(); }},
    {"StaleToken", "stale", [](Stage& s) { s.in.token = s.freed_token; s.write(); }},
    {"UnsetLength", "uninitialised", [](Stage& s) { s.copy(Variable()); }},
    {"AccidentalAlias", "alias", [](Stage& s) { Variable saved = s.bytes; s.bytes += 1; s.bytes = saved; }},
    {"AliasedArguments", "one register", [](Stage& s) { LoadArg(s.freed_token, 0); }},
    {"AliasedComparison", "with itself", [](Stage& s) { Variable end = s.bytes; CCU_WHILE(s.bytes != end) {} }},
    {"ReboundToken", ".token", [](Stage& s) { s.far.token = GetResByChannel<Variable>(s.channel, 2); s.write(); }},
    {"TruncatedConstant", "cut to 16 bits", [](Stage& s) { s.bytes += 65536; }},
    {"IgnoredResult", "was refused", [](Stage& s) { NotifyRecord(s.channel, 8); }},
};
// clang-format on

class CcuMistake : public ::testing::TestWithParam<Mistake> {};
INSTANTIATE_TEST_SUITE_P(Each, CcuMistake, ::testing::ValuesIn(kMistakes),
                         ::testing::PrintToStringParamName());

TEST_P(CcuMistake, IsReportedWithItsLine) {
  expect_report(GetParam().body,
                AllOf(HasSubstr(GetParam().words), HasSubstr("mistakes_test.cpp:")));
}

TEST(CcuCheck, TheGatheredOneSpeaksTheSameWords) {
  // Only as one of several launches in a row does this lose a signal.
  on_rigs(2, Mode::processes, Check::gathered, [](const Rig& rig) {
    EXPECT_THAT(rig.attempt(rig.kernel([&] { leave_together(rig); })),
                AllOf(HasSubstr("lost signal"), HasSubstr("notify 1 (channel to rank")));
  });
  expect_report([](Stage& s) { s.in.token = s.freed_token, s.write(); }, HasSubstr("stale"),
                Check::gathered);
}

TEST(CcuCheck, NamesTheLineOfAnOperator) {
  const int line = __LINE__ + 1;
  const auto copy_to_itself = [](Stage& s) { s.bytes = s.bytes; };
  expect_report(copy_to_itself, HasSubstr("mistakes_test.cpp:" + std::to_string(line)));
}

}  // namespace
}  // namespace tutti::test
