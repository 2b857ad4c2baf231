// Right programs pass the default check, however their ranks launch them.

#include <ccu/all_gather.hpp>

#include "launching.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using example::Ends;
using example::leave_together;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(CcuRightPrograms, OneKernelMeetsSeveralLaunchesAndARankLaunchesNone) {
  const auto body = [&](const Rig& rig) {
    if (rig.rank == 0) {
      rig.run([&] {
        for (int round = 0; round < 3; ++round) {
          NotifyRecord(rig.channels[1], 0);
          NotifyWait(rig.channels[1], 0);
        }
        NotifyRecord(rig.channels[1], 0);
      });
    } else if (rig.rank == 1) {
      const auto wait = rig.kernel([&] { NotifyWait(rig.channels[0], 0); });
      const auto answer = rig.kernel([&] { NotifyRecord(rig.channels[0], 0); });
      for (int round = 0; round < 3; ++round) rig.run(wait), rig.run(answer);
      rig.run(wait);
    }
    EXPECT_OK(HcclBarrier(rig.comm, nullptr));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
  };
  expect_pass(3, body);
  expect_pass(3, body, Mode::threads);
}

TEST(CcuRightPrograms, RanksLaunchInOppositeOrdersOnTwoStreams) {
  expect_pass(2, [](const Rig& rig) {
    const auto meet_on = [&](uint32_t index) {
      return rig.kernel([&] {
        NotifyRecord(rig.next(), index);
        NotifyWait(rig.next(), index);
      });
    };
    const CcuKernelHandle kernels[] = {meet_on(2), meet_on(3)};
    const SecondStream second(rig);
    second.launch(kernels[rig.rank]);
    rig.run(kernels[1 - rig.rank]);
    EXPECT_OK(aclrtSynchronizeStream(second.stream));
  });
}

TEST(CcuRightPrograms, OneKernelExchangesTheAddressesThatAnotherUses) {
  expect_pass(2, [](const Rig& rig) {
    const OnDevice in(ramp(rig.rank, 16)), out(blank(16));
    rig.run([&] { const Ends ends(rig); }, {address_of(in), address_of(out), token_for(in, 64)});
    const auto push = rig.kernel([&] {
      const RemoteAddr to;
      Ends::point(to, Variable(GetResByChannel<Variable>(rig.next(), 1)),
                  Variable(GetResByChannel<Variable>(rig.next(), 2)));
      Event done;
      Write(rig.next(), to, whole(in), argument(0), done);
      EventWait(done);
      leave_together(rig);
    });
    for (const uint64_t bytes : {8, 64}) {
      rig.run(push, {bytes});
      EXPECT_OK(HcclBarrier(rig.comm, nullptr));
    }
    EXPECT_EQ(out.read(), ramp(1 - rig.rank, 16));
  });
}

TEST(CcuRightPrograms, QueuedLaunchesOfWhichOneRanksHaveNewArguments) {
  const auto body = [](const Rig& rig) {
    const OnDevice in(ramp(rig.rank, 200)), out(blank(3));
    const auto kernel = rig.add("all_gather", example::all_gather);
    for (uint64_t round = 0; round < 100; ++round) {
      const uint64_t skipped = rig.rank == 1 ? round / 7 : 0;
      rig.launch(kernel, {address_of(in) + 4 * skipped, address_of(out), token_for(in, 4), 4});
    }
    EXPECT_THAT(out.read(), ElementsAre(0, 114, 200));
  };
  expect_pass(3, body, Mode::threads);
}

TEST(CcuRightPrograms, OneThreadDrivesAllRanksAndPassesThePeersTokens) {
  choose(Check::by_default);
  const auto body = [] {
    int32_t devices[] = {0, 1};
    HcclComm comms[2];
    ASSERT_OK(HcclCommInitAll(2, devices, comms));
    const OnDevice in(ramp(0, 2)), out(blank(2));
    const aclrtStream streams[] = {new_stream(), new_stream()};
    const Rig rigs[] = {Rig(comms[0], streams[0]), Rig(comms[1], streams[1])};
    for (const Rig& rig : rigs) {
      const auto kernel = rig.kernel([&] {
        const RemoteAddr to;
        Ends::point(to, argument(0), argument(1));
        Event done;
        Write(rig.next(), to, local(in.data() + rig.rank), constant(4), done);
        EventWait(done);
        leave_together(rig);
      });
      rig.launch(kernel, {address_of(out.data() + 1 - rig.rank), token_for(out, 8)});
    }
    EXPECT_OK(aclrtSynchronizeStream(streams[0]));
    EXPECT_THAT(out.read(streams[1]), ElementsAre(1, 0));
    for (int rank = 0; rank < 2; ++rank) {
      EXPECT_OK(aclrtDestroyStream(streams[rank]));
      EXPECT_OK(HcclCommDestroy(comms[rank]));
    }
  };
  EXPECT_EQ(standard_error_of([&] { alone(body); }), "");
}

std::string gather_across_hosts() {
  return on_two_hosts(3, [](const Rig& rig) {
    const OnDevice in(ramp(rig.rank, 1)), out(blank(3));
    const auto kernel = rig.add("all_gather", example::all_gather);
    for (int round = 0; round < 3; ++round)
      rig.run(kernel, {address_of(in), address_of(out), token_for(in, 4), 4});
    EXPECT_THAT(out.read(), ElementsAre(0, 100, 200));
  });
}

TEST(CcuRightPrograms, AKernelThatCrossesHostsRunsUndecided) {
  choose(Check::by_default);
  EXPECT_THAT(gather_across_hosts(), AllOf(HasSubstr("undecided"), HasSubstr("on another host")));
}

TEST(CcuRightPrograms, AKernelThatCrossesHostsPassesAStrictCheckOfAllRanks) {
  choose(Check::strict);
  setenv("TUTTI_CHECK", "1", 1);
  EXPECT_EQ(gather_across_hosts(), "");
  choose(Check::by_default);
}

}  // namespace
}  // namespace tutti::test
