// When kernels are checked, and that right programs pass however their ranks launch them.

#include <ccu/all_gather.hpp>

#include "rig.hpp"

namespace tutti::test {
namespace {

using namespace AscendC::ccu;
using example::Ends;
using example::leave_together;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

using RigBody = std::function<void(const Rig&)>;

auto reported(const std::string& heading, const std::string& words) {
  return AllOf(HasSubstr(heading), HasSubstr(words), HasSubstr("checks_test.cpp:"),
               Not(::testing::ContainsRegex("board|flags|scratch|lane")));
}

/// A strict check fails unless it is decided, and the default one then says so.
void expect_pass(int size, const RigBody& body, Mode mode = Mode::processes) {
  for (const Check check : {Check::by_default, Check::strict})
    EXPECT_EQ(standard_error_of([&] { on_rigs(size, mode, check, body); }), "");
}

struct SecondStream {
  explicit SecondStream(const Rig& rig) {
    EXPECT_OK(HcclThreadAcquireWithStream(rig.comm, COMM_ENGINE_CCU, stream, 0, &thread));
  }
  SecondStream(const SecondStream&) = delete;
  ~SecondStream() { aclrtDestroyStream(stream); }

  void launch(CcuKernelHandle kernel) const {
    EXPECT_OK(HcommCcuKernelLaunch(thread, kernel, nullptr, 0));
  }

  aclrtStream stream = new_stream();
  ThreadHandle thread = 0;
};

LocalAddr whole(const OnDevice<>& memory) { return local(memory.data()); }

void copy(const LocalAddr& to, const LocalAddr& from, const Variable& bytes) {
  Event done;
  LocalCopy(to, from, bytes, done);
  EventWait(done);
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

// Right programs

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

/// Rank 1 is on a host of its own. Returns the standard error.
std::string on_two_hosts(int size, const std::function<void(const Rig&)>& use) {
  HcclRootInfo root;
  EXPECT_OK(HcclGetRootInfo(&root));
  const auto body = [&](int rank) {
    setenv("TUTTI_HOST", rank == 1 ? "west" : "east", 1);
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfo(size, &root, rank, &comm));
    use(Rig(comm));
    EXPECT_OK(HcclCommDestroy(comm));
  };
  return standard_error_of([&] { on_ranks(size, Mode::processes, body); });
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

TEST(CcuSettings, AnUndecidedCheckOfAllRanksIsSaidAcrossHostsAndFailsIfStrict) {
  choose(Check::gathered);
  EXPECT_THAT(on_two_hosts(2, [](const Rig& rig) { EXPECT_EQ(attempt_undecided(rig), ""); }),
              HasSubstr("without a pass"));
  choose(Check::strict);
  setenv("TUTTI_CHECK", "1", 1);
  on_two_hosts(2, [](const Rig& rig) {
    EXPECT_THAT(attempt_undecided(rig), HasSubstr("TUTTI_STRICT refuses"));
  });
  choose(Check::by_default);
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
