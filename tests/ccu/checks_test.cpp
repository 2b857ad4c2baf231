// When kernels are checked, and what is found.

#include <ccu/all_gather.hpp>

#include "launching.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using example::Ends;
using example::leave_together;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

auto reported(const std::string& heading, const std::string& words) {
  return AllOf(HasSubstr(heading), HasSubstr(words),
               ::testing::ContainsRegex("(checks_test.cpp|launching.hpp):"),
               Not(::testing::ContainsRegex("board|flags|scratch|lane")));
}

// Faulty kernels and their right twins

/// Each of two ranks pushes its input to the other. `faulty` brings the mistake in.
struct Push {
  Push(const Rig& own, bool is_faulty)
      : rig(own), faulty(is_faulty), ends(own), channel(own.next()) {}

  void start() const { Write(channel, ends.peer_out[1 - rig.rank], ends.in, bytes, done); }
  void write() const {
    start();
    EventWait(done);
  }

  const Rig& rig;
  bool faulty;
  Ends ends;
  ChannelHandle channel;
  Variable bytes = argument(3);
  Variable length_at = argument(4);
  Event done;
};

struct Twins {
  const char* name;
  const char* heading;
  const char* words;
  void (*body)(Push&);
};

std::ostream& operator<<(std::ostream& stream, const Twins& twins) { return stream << twins.name; }

const Twins kTwins[] = {
    {"TransferNotAwaited", "left-over signal", "bit 0 of rank 1's event 0",
     [](Push& p) {
       p.start();
       if (!p.faulty || p.rig.rank == 0) EventWait(p.done);
       leave_together(p.rig);
     }},
    {"NotifyBeforeTheWait", "race", "may have ended",
     [](Push& p) {
       p.start();
       if (p.faulty) leave_together(p.rig);
       EventWait(p.done);
       if (!p.faulty) leave_together(p.rig);
     }},
    {"NoLastHandshake", "race", "may have ended",
     [](Push& p) {
       p.write();
       if (!p.faulty) leave_together(p.rig);
     }},
    {"MissingNotifyWait", "left-over signal", "rank 1's notify 2",
     [](Push& p) {
       p.write();
       NotifyRecord(p.channel, 2);
       if (!p.faulty || p.rig.rank == 0) NotifyWait(p.channel, 2);
     }},
    {"WrongNotifyIndex", "deadlock", "rank 0's notify 2",
     [](Push& p) {
       p.write();
       NotifyRecord(p.channel, p.faulty && p.rig.rank == 1 ? 3 : 2);
       NotifyWait(p.channel, 2);
       leave_together(p.rig);
     }},
    {"WrongEventBit", "deadlock", "waits for bit 1 of rank",
     [](Push& p) {
       p.start();
       EventWait(p.done, p.faulty ? 2 : 1);
       leave_together(p.rig);
     }},
    {"TagNeverRecorded", "deadlock", "tag \"sent\"",
     [](Push& p) {
       p.write();
       EventRecord(p.faulty ? "snet" : "sent");
       EventWait("sent");
       leave_together(p.rig);
     }},
    {"LoadedLengthOverruns", "out of bounds", "4096 bytes at",
     [](Push& p) {
       p.length_at += p.faulty ? 8 : 0;
       Load(p.length_at, p.bytes);
       p.write();
       leave_together(p.rig);
     }},
};

class CcuTwins : public ::testing::TestWithParam<Twins> {
 protected:
  static std::string attempt(const Rig& rig, bool faulty) {
    const OnDevice in(ramp(rig.rank, 16)), out(blank(16));
    const OnDevice<uint64_t> lengths({64, 4096});
    const auto kernel = rig.kernel([&] {
      Push push(rig, faulty);
      GetParam().body(push);
    });
    const std::string error = rig.attempt(
        kernel, {address_of(in), address_of(out), token_for(in, 64), 64, address_of(lengths)});
    if (!faulty) {
      EXPECT_EQ(out.read(), ramp(1 - rig.rank, 16));
    }
    return error;
  }
};
INSTANTIATE_TEST_SUITE_P(Each, CcuTwins, ::testing::ValuesIn(kTwins),
                         ::testing::PrintToStringParamName());

TEST_P(CcuTwins, TheFaultyOneIsCaughtByDefault) {
  const Latch failed(2);
  on_rigs(2, Mode::processes, Check::by_default, [&](const Rig& rig) {
    const std::string error = attempt(rig, true);
    // A rank whose own part is right may have finished before the fault is found.
    if (!error.empty() || rig.rank == 1) {
      EXPECT_THAT(error, reported(GetParam().heading, GetParam().words));
      EXPECT_THAT(error, Not(HasSubstr("host function")));
    }
    failed.arrive_and_wait();
  });
}

TEST_P(CcuTwins, TheRightOnePasses) {
  on_rigs(2, Mode::processes, Check::strict,
          [](const Rig& rig) { EXPECT_EQ(attempt(rig, false), ""); });
}

/// The producer fills `middle`, and the consumer copies it on.
std::string attempt_tagged_pair(const Rig& rig, bool records_early) {
  const OnDevice in(ramp(0, 16)), middle(blank(16)), out(blank(16));
  const auto consumer = rig.kernel([&] {
    EventWait("filled");
    copy(whole(out), whole(middle), constant(64));
    EventRecord("emptied");
  });
  const auto producer = rig.kernel([&] {
    if (records_early) EventRecord("filled");
    copy(whole(middle), whole(in), constant(64));
    if (!records_early) EventRecord("filled");
    EventWait("emptied");
  });
  const SecondStream second(rig);
  second.launch(consumer);
  const std::string error = rig.attempt(producer);
  if (error.empty()) {
    EXPECT_EQ(out.read(second.stream), ramp(0, 16));
  }
  return error;
}

TEST(CcuTags, AreFollowedFromOneKernelToAnother) {
  expect_pass(1, [](const Rig& rig) { EXPECT_EQ(attempt_tagged_pair(rig, false), ""); });
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    EXPECT_THAT(attempt_tagged_pair(rig, true), reported("race", "nothing orders the two"));
  });
}

TEST(CcuTags, OneThatIsRecordedTwiceIsLost) {
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    const auto record = rig.kernel([] { EventRecord("go"); });
    rig.run(record);
    EXPECT_THAT(rig.attempt(record), reported("lost signal", "tag \"go\""));
  });
}

// Deadlocks

TEST(CcuDeadlocks, OneIsReportedOnALaunchThatIsNotNew) {
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    const auto kernel = rig.kernel([] {
      CCU_IF(argument(0) == 0) { EventRecord("go"); }
      CCU_ELSE { EventWait("go"); }
    });
    for (uint64_t round = 0; round < 6; ++round) rig.run(kernel, {round % 2});
    EXPECT_THAT(rig.attempt(kernel, {1}), reported("deadlock", "tag \"go\""));
  });
}

TEST(CcuDeadlocks, OneIsReportedWhenTheSenderHasLeft) {
  choose(Check::by_default);
  const Latch left(2);
  HcclRootInfo root;
  ASSERT_OK(HcclGetRootInfo(&root));
  on_ranks(2, Mode::processes, [&](int rank) {
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfo(2, &root, rank, &comm));
    const Rig rig(comm);
    if (rank == 1) {
      rig.run([&] { NotifyRecord(rig.next(), 3); });
      EXPECT_OK(HcclCommDestroy(comm));
    }
    left.arrive_and_wait();
    if (rank == 1) return;
    EXPECT_THAT(rig.attempt(rig.kernel([&] { NotifyWait(rig.next(), 2); })),
                AllOf(reported("deadlock", "notify 2"), HasSubstr("notify 3")));
    EXPECT_OK(HcclCommDestroy(comm));
  });
}

TEST(CcuDeadlocks, AThreadThatIsSlowToRegisterTheSenderIsInNone) {
  const auto body = [](const Rig& rig) {
    rig.launch(rig.kernel([] { EventWait("go"); }), {});
    // A thread that stayed in a synchronise for so long would be told of a deadlock.
    EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(nullptr, 1500), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    const SecondStream second(rig);
    second.launch(rig.kernel([] { EventRecord("go"); }));
    EXPECT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_OK(aclrtSynchronizeStream(second.stream));
  };
  on_rigs(1, Mode::processes, Check::by_default, body);
}

TEST(CcuDeadlocks, OneIsReportedToAThreadThatWaitsForAnEvent) {
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    rig.launch(rig.kernel([] { EventWait("go"); }), {});
    EXPECT_NE(aclrtSynchronizeStreamWithTimeout(nullptr, 100'000), ACL_SUCCESS);
    EXPECT_THAT(aclGetRecentErrMsg(), reported("deadlock", "tag \"go\""));
  });
}

// Later launches

TEST(CcuLaterLaunches, ALengthIsLoadedAfterTheStreamsEarlierWork) {
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    const OnDevice in(ramp(0, 16)), out(blank(16));
    const OnDevice<uint64_t> length({1 << 30}), lengths({64, 68});
    const auto kernel = rig.kernel([&] {
      const Variable bytes;
      Load(address_of(length), bytes);
      copy(whole(out), whole(in), bytes);
    });
    const auto attempt_with = [&](const uint64_t* bytes) {
      EXPECT_OK(aclrtMemcpyAsync(length, 8, bytes, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, nullptr));
      return rig.attempt(kernel);
    };
    for (int round = 0; round < 4; ++round) EXPECT_EQ(attempt_with(lengths.data()), "");
    EXPECT_THAT(attempt_with(lengths.data() + 1), reported("out of bounds", "68 bytes"));
  });
}

TEST(CcuLaterLaunches, OneRanksNewArgumentsTakeAFaultyBranch) {
  on_rigs(3, Mode::processes, Check::by_default, [](const Rig& rig) {
    const OnDevice in(ramp(rig.rank, 16)), out(blank(16));
    const auto kernel = rig.kernel([&] {
      const Ends ends(rig);
      const Variable bytes = argument(3);
      Event done;
      Write(rig.next(), ends.peer_out[(rig.rank + 1) % rig.size], ends.in, bytes, done);
      CCU_IF(bytes <= 32) { EventWait(done); }
      leave_together(rig);
    });
    const auto attempt_with = [&](uint64_t bytes) {
      return rig.attempt(kernel, {address_of(in), address_of(out), token_for(in, 64), bytes});
    };
    // More than the checker keeps.
    for (int round = 0; round < 300; ++round) ASSERT_EQ(attempt_with(16), "");
    EXPECT_EQ(attempt_with(rig.rank == 1 ? 32 : 16), "");
    const std::string error = attempt_with(rig.rank == 1 ? 64 : 16);
    if (rig.rank == 1) {
      EXPECT_THAT(error, reported("left-over", "rank 1's event 0"));
    }
  });
}

TEST(CcuLaterLaunches, ABudgetThatIsUsedUpIsSaidOnce) {
  const std::string said = standard_error_of([] {
    on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
      const auto kernel = rig.kernel([] { argument(0); });
      for (uint64_t round = 0; round < 1100; ++round) rig.launch(kernel, {round});
      EXPECT_OK(aclrtSynchronizeStream(nullptr));
    });
  });
  EXPECT_THAT(said, HasSubstr("undecided: it has used up its budget"));
  EXPECT_EQ(said.find("undecided"), said.rfind("undecided"));
}

TEST(CcuSettings, AKernelThatIsTooLongForSoManyRanksIsUndecided) {
  const auto body = [](const Rig& rig) {
    rig.run([&] {
      const Variable sum = constant(0);
      for (int i = 0; rig.rank == 0 && i < 8000; ++i) sum += 1;
    });
  };
  setenv("TUTTI_DEVICE_COUNT", "16", 1);
  EXPECT_THAT(standard_error_of([&] { on_rigs(16, Mode::threads, Check::by_default, body); }),
              HasSubstr("undecided: a kernel of rank 0 is too long"));
  unsetenv("TUTTI_DEVICE_COUNT");
}

TEST(CcuLaterLaunches, CapturedKernelsOnTwoStreamsAreCheckedAtEachReplay) {
  on_rigs(1, Mode::processes, Check::by_default, [](const Rig& rig) {
    const OnDevice in(ramp(0, 16)), out(blank(16));
    const OnDevice<uint64_t> length({64});
    const auto consumer = rig.kernel([&] {
      const Variable bytes;
      EventWait("go");
      Load(address_of(length), bytes);
      copy(whole(out), whole(in), bytes);
      EventRecord("done");
    });
    const auto producer = rig.kernel([&] {
      EventRecord("go");
      EventWait("done");
    });
    const SecondStream first(rig), second(rig);
    aclrtEvent forked = new_event(ACL_EVENT_SYNC), joined = new_event(ACL_EVENT_SYNC);
    aclmdlRI model = nullptr;
    ASSERT_OK(aclmdlRICaptureBegin(first.stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(aclrtRecordEvent(forked, first.stream));
    ASSERT_OK(aclrtStreamWaitEvent(second.stream, forked));
    first.launch(consumer);
    second.launch(producer);
    ASSERT_OK(aclrtRecordEvent(joined, second.stream));
    ASSERT_OK(aclrtStreamWaitEvent(first.stream, joined));
    ASSERT_OK(aclmdlRICaptureEnd(first.stream, &model));

    for (int round = 0; round < 3; ++round) EXPECT_OK(aclmdlRIExecuteAsync(model, first.stream));
    EXPECT_EQ(out.read(first.stream), ramp(0, 16));
    *length.data() = 128;
    EXPECT_OK(aclmdlRIExecuteAsync(model, first.stream));
    EXPECT_NE(aclrtSynchronizeStream(first.stream), ACL_SUCCESS);
    EXPECT_THAT(aclGetRecentErrMsg(), reported("out of bounds", "128 bytes"));
    EXPECT_OK(aclmdlRIDestroy(model));
  });
}

// Settings

/// It branches on a word that its peer has written.
std::string attempt_undecided(const Rig& rig) {
  const OnDevice in(blank(2)), out(blank(2));
  const auto kernel = rig.kernel([&] {
    const Ends ends(rig);
    const Variable word;
    Event done;
    Write(rig.next(), ends.peer_out[1 - rig.rank], ends.in, constant(8), done);
    EventWait(done);
    leave_together(rig);
    Load(address_of(out), word);
    CCU_IF(word == 0) {}
  });
  return rig.attempt(kernel, {address_of(in), address_of(out), token_for(in, 8)});
}

TEST(CcuSettings, AnUndecidedKernelRunsAndSaysSo) {
  EXPECT_THAT(standard_error_of([] {
                on_rigs(2, Mode::processes, Check::by_default,
                        [](const Rig& rig) { EXPECT_EQ(attempt_undecided(rig), ""); });
              }),
              reported("undecided", "takes a branch"));
}

TEST(CcuSettings, StrictFailsAnUndecidedKernel) {
  on_rigs(2, Mode::processes, Check::strict, [](const Rig& rig) {
    EXPECT_THAT(attempt_undecided(rig), reported("undecided", "takes a branch"));
  });
}

TEST(CcuSettings, OnlyStrictChecksALaunchThatIsNotNew) {
  for (const Check check : {Check::by_default, Check::strict}) {
    on_rigs(1, Mode::processes, check, [&](const Rig& rig) {
      const auto record = rig.kernel([] { EventRecord("go"); });
      const auto wait = rig.kernel([] { EventWait("go"); });
      for (int round = 0; round < 3; ++round) rig.run(record), rig.run(wait);
      rig.run(record);
      EXPECT_EQ(rig.attempt(record).find("lost signal") != std::string::npos,
                check == Check::strict);
    });
  }
}

TEST(CcuSettings, ZeroTurnsTheCheckOff) {
  on_rigs(1, Mode::processes, Check::off,
          [](const Rig& rig) { rig.run([] { EventRecord(Event()); }); });
}

TEST(CcuSettings, AfterTheGatheredCheckRefusesTheCommunicatorGoesOn) {
  on_rigs(2, Mode::processes, Check::gathered, [](const Rig& rig) {
    const auto meet_twice = [&] {
      NotifyRecord(rig.next(), 0);
      NotifyWait(rig.next(), 0);
      leave_together(rig);
    };
    const auto faulty = rig.kernel([&] {
      meet_twice();
      if (rig.rank == 0) EventRecord(Event());
    });
    EXPECT_THAT(rig.attempt(faulty), reported("left-over signal", "rank 0's event 0"));
    rig.run(meet_twice);
  });
}

/// Its signal is left over, but the ranks' kernels differ in name and so may not belong together.
std::string attempt_unlike_kernels(const Rig& rig) {
  const auto notify = [](CcuKernelArg mesh) {
    return NotifyRecord(static_cast<const Rig*>(static_cast<const example::Mesh*>(mesh))->next(),
                        0);
  };
  std::string error = rig.attempt(rig.add(rig.rank == 0 ? "one" : "other", notify));
  EXPECT_OK(HcclBarrier(rig.comm, nullptr));
  EXPECT_OK(aclrtSynchronizeStream(nullptr));
  return error;
}

TEST(CcuSettings, AnUndecidedCheckOfAllRanksIsSaidAcrossHostsAndFailsIfStrict) {
  choose(Check::gathered);
  EXPECT_THAT(on_two_hosts(2, [](const Rig& rig) { EXPECT_EQ(attempt_unlike_kernels(rig), ""); }),
              HasSubstr("without a pass"));
  choose(Check::strict);
  setenv("TUTTI_CHECK", "1", 1);
  on_two_hosts(2, [](const Rig& rig) {
    EXPECT_THAT(attempt_unlike_kernels(rig), HasSubstr("TUTTI_STRICT refuses"));
  });
  choose(Check::by_default);
}

}  // namespace
}  // namespace tutti::test
