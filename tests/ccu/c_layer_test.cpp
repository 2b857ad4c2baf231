// The primitives' signatures, the C functions under them, and the lines that both report.

#include "rig.hpp"

using ClientObserver = void (*)(int line, bool needs_debug_information, const char* refusal);
extern "C" void ccu_client_O0_g(ClientObserver), ccu_client_O0_g0(ClientObserver),
    ccu_client_O2_g(ClientObserver), ccu_client_O2_g0(ClientObserver);

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// A pointer to a function takes no default argument along, so only the exact list compiles.
template <class... Parameters>
struct Takes {
  static constexpr bool exactly(CcuResult (* /*primitive*/)(Parameters...)) { return true; }
};
static_assert(Takes<Event, uint16_t>::exactly(&EventRecord));
static_assert(Takes<Event, uint16_t>::exactly(&EventWait));
static_assert(Takes<const char*, uint16_t>::exactly(&EventRecord));
static_assert(Takes<const char*, uint16_t>::exactly(&EventWait));
static_assert(Takes<ChannelHandle, uint32_t, uint16_t>::exactly(&NotifyRecord));
static_assert(Takes<ChannelHandle, uint32_t, uint16_t>::exactly(&NotifyWait));
static_assert(Takes<ChannelHandle, Variable, uint32_t, uint32_t, uint16_t>::exactly(
    &WriteVariableWithNotify));
static_assert(Takes<Variable, uint32_t>::exactly(&LoadArg));
static_assert(Takes<uint64_t, Variable>::exactly(&Load));
static_assert(Takes<uint64_t, Array<Variable>&, uint32_t>::exactly(&Load));
static_assert(Takes<Variable, Variable>::exactly(&Load));
static_assert(Takes<Variable, Array<Variable>&, uint32_t>::exactly(&Load));
static_assert(Takes<uint64_t, Variable>::exactly(&Store));
static_assert(Takes<uint64_t, Array<Variable>&, uint32_t>::exactly(&Store));
static_assert(Takes<Variable, Variable>::exactly(&Store));
static_assert(Takes<Variable, Array<Variable>&, uint32_t>::exactly(&Store));
static_assert(Takes<LocalAddr, LocalAddr, Variable, Event, uint16_t>::exactly(&LocalCopy));
static_assert(Takes<CcuBuffer, LocalAddr, Variable, Event, uint16_t>::exactly(&LocalCopy));
static_assert(Takes<LocalAddr, CcuBuffer, Variable, Event, uint16_t>::exactly(&LocalCopy));
static_assert(Takes<LocalAddr, LocalAddr, Variable, HcclDataType, HcclReduceOp, Event,
                    uint16_t>::exactly(&LocalReduce));
static_assert(Takes<CcuBuffer*, uint32_t, HcclDataType, HcclDataType, HcclReduceOp, Variable, Event,
                    uint16_t>::exactly(&LocalReduce));
static_assert(
    Takes<ChannelHandle, LocalAddr, RemoteAddr, Variable, Event, uint16_t>::exactly(&Read));
static_assert(
    Takes<ChannelHandle, CcuBuffer, RemoteAddr, Variable, Event, uint16_t>::exactly(&Read));
static_assert(Takes<ChannelHandle, LocalAddr, RemoteAddr, Variable, HcclDataType, HcclReduceOp,
                    Event, uint16_t>::exactly(&ReadReduce));
static_assert(
    Takes<ChannelHandle, RemoteAddr, LocalAddr, Variable, Event, uint16_t>::exactly(&Write));
static_assert(
    Takes<ChannelHandle, RemoteAddr, CcuBuffer, Variable, Event, uint16_t>::exactly(&Write));
static_assert(Takes<ChannelHandle, RemoteAddr, LocalAddr, Variable, HcclDataType, HcclReduceOp,
                    Event, uint16_t>::exactly(&WriteReduce));
static_assert(
    std::is_same_v<decltype(&GetResByChannel<Variable>), Variable (*)(ChannelHandle, uint32_t)>);

TEST(CcuCLayer, RecordsAKernelWithoutThePrimitives) {
  on_rigs(2, Mode::threads, Check::off, [](const Rig& rig) {
    const Ints mine = ramp(static_cast<int>(rig.rank), 4);
    Ints theirs = blank(4);
    Words words(2);
    rig.run(
        [&] {
          const Array<Variable> own(2);
          Array<Variable> sent(2);
          const RemoteAddr from;
          const CcuBuffer buffer;
          const CcuBufferHandle scratch = buffer.handle;
          const CcuEventHandle done = Event().handle;
          const CcuVariableHandle bytes = constant(4 * sizeof(int32_t)).handle;
          for (uint32_t i = 0; i < 2; ++i) {
            EXPECT_OK(CcuLoadArg(own[i].handle, i));
            EXPECT_OK(CcuWriteVariableWithNotify(rig.next(), own[i].handle, i, 0, 1 << i));
            EXPECT_OK(CcuVariableCreateByChannel(rig.next(), i, &sent[i].handle));
          }
          EXPECT_OK(CcuNotifyWait(rig.next(), 0, 3));
          from.addr = sent[0];
          from.token = sent[1];
          EXPECT_OK(CcuReadMemToBuffer(rig.next(), scratch, from.handle, bytes, done, 1));
          EXPECT_OK(CcuEventWait(done, 1));
          EXPECT_OK(CcuLocalCopyBufferToMem(local(theirs.data()).handle, scratch, bytes, done, 1));
          EXPECT_OK(CcuEventWait(done, 1));
          EXPECT_OK(CcuStoreVar(address_of(words.data()), own[0].handle, 2));
          EXPECT_OK(CcuNotifyRecord(rig.next(), 1, 1));
          EXPECT_OK(CcuNotifyWait(rig.next(), 1, 1));
        },
        {address_of(mine.data()), token_for(mine.data(), 4 * sizeof(int32_t))});
    EXPECT_EQ(theirs, ramp(1 - static_cast<int>(rig.rank), 4));
    EXPECT_EQ(words[0], address_of(mine.data()));
  });
}

TEST(CcuCLayer, RefusesByItsResultAlone) {
  on_one_rig([](const Rig& rig) {
    EXPECT_EQ(CcuEventWait(0, 1), CCU_E_PTR);
    EXPECT_OK(rig.try_add([] {
      const Variable last;
      CcuVariableHandle handle = 0;
      std::array<CcuBufferHandle, 9> buffers{};
      EXPECT_EQ(CcuVariableCreateByChannel(0, 0, nullptr), CCU_E_PTR);
      EXPECT_EQ(CcuVariableCreateByChannel(0, 0, &handle), CCU_E_PTR);
      EXPECT_EQ(CcuLoadVar(8, last.handle, 0), CCU_E_PARA);
      EXPECT_EQ(CcuLoadVar(8, last.handle, UINT32_MAX), CCU_E_NOT_FOUND);
      EXPECT_EQ(CcuLocalBufferReduce(buffers.data(), buffers.size(), HCCL_DATA_TYPE_FP32,
                                     HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, last.handle, 0, 1),
                CCU_E_PARA);
    }));
  });
}

TEST(CcuCLayer, AnArrayThatIsNoLongerConsecutiveIsRefused) {
  on_one_rig([](const Rig& rig) {
    const auto stores_a_rebound_element = [] {
      Array<Variable> words(2);
      words[1] = Variable();
      Store(8, words, 2);
    };
    EXPECT_REFUSED(rig.try_add(stores_a_rebound_element), CCU_E_PARA, "not consecutive");
  });
}

TEST(CcuCLayer, NoAllocTagTakesNoRegister) {
  on_one_rig([](const Rig& rig) {
    EXPECT_OK(rig.try_add([] {
      const Variable before, none{detail::NoAllocTag{}}, after;
      EXPECT_EQ(after.handle, before.handle + 1);
      EXPECT_EQ(LoadArg(none, 0), CCU_E_NOT_FOUND);
    }));
  });
}

TEST(CcuCLayer, ThrowIfFailedEvaluatesOnceAndThrowsTheCodeAndText) {
  int calls = 0;
  const auto giving = [&](CcuResult result) { return ++calls, result; };
  CCU_THROW_IF_FAILED(giving(CCU_SUCCESS), "unseen");
  try {
    CCU_THROW_IF_FAILED(giving(CCU_E_UNAVAIL), "no room");
    ADD_FAILURE() << "nothing was thrown";
  } catch (const detail::CcuException& error) {
    EXPECT_EQ(error.code(), CCU_E_UNAVAIL);
    EXPECT_STREQ(error.what(), "no room");
  }
  EXPECT_EQ(calls, 2);
}

void expect_lines(void (*client)(ClientObserver), bool has_debug_information) {
  static bool finds_all;
  static int last_known;
  static std::vector<std::string> counted;
  finds_all = has_debug_information && READS_DEBUG_INFORMATION;
  on_one_rig([&](const Rig& rig) {
    EXPECT_OK(rig.try_add([&] {
      client([](int line, bool needs_debug_information, const char* refusal) {
        const std::string text = refusal;
        if (line == 0) {
          EXPECT_THAT(text, HasSubstr("not one that this kernel made"));
        } else if (finds_all || !needs_debug_information) {
          EXPECT_THAT(text, StartsWith("client.cpp:" + std::to_string(last_known = line) + ": "));
        } else {
          counted.push_back(
              text.substr(0, text.find(" after client.cpp:" + std::to_string(last_known) + ": ")));
        }
      });
    }));
    if (finds_all) return;
    EXPECT_THAT(counted, ElementsAre("NotifyWait 1", "NotifyRecord 1", "NotifyWait 2",
                                     "EventWait 1", "Load or Store 1"));
  });
}

TEST(CcuLines, AreAllFoundWithDebugInformation) {
  expect_lines(ccu_client_O0_g, true);
  expect_lines(ccu_client_O2_g, true);
}

TEST(CcuLines, AreFoundOrCountedFromTheLastWithoutIt) {
  expect_lines(ccu_client_O0_g0, false);
  expect_lines(ccu_client_O2_g0, false);
}

}  // namespace
}  // namespace tutti::test
