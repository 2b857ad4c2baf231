// Streams and events.
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <thread>

#include "support/trial.hpp"
#include "tasks.hpp"

namespace tutti::test {
namespace {

TEST(Streams, RunTasksInOrderWithNobodyWaiting) {
  alone([] {
    const Stream stream;
    Ints seen;
    std::latch done(1);
    Gate gate(stream);
    for (int i = 0; i < 1000; ++i) stream.run([&, i] { seen.push_back(i); });
    stream.run([&] { done.count_down(); });
    EXPECT_FALSE(stream.idle());
    EXPECT_TRUE(seen.empty());
    gate.open();
    done.wait();
    EXPECT_EQ(seen, ascending(1000, 0));
    EXPECT_OK(sync(stream));
    EXPECT_TRUE(stream.idle());
  });
}

TEST(Streams, StayAsynchronousAfterManyPromptSynchronises) {
  alone([] {
    const Stream stream;
    for (int round = 0; round < 50; ++round) {
      for (int i = 0; i < round; ++i) stream.run([] {}), stream.synchronize();
      const Event done;
      stream.record(done);
      std::atomic<bool> ran{false};
      stream.run([&] { ran = true; });
      while (!ran) std::this_thread::yield();
      EXPECT_EQ(done.state(), TUTTI_EVENT_REACHED);
    }
  });
}

TEST(Streams, TakeEveryCollective) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    on_ranks({3, mode}, [](const Comm& comm) {
      const Stream stream;
      std::vector<std::unique_ptr<Trial>> trials;
      Gate gate(stream);
      for (int kind = 0; kind < TUTTI_BARRIER; ++kind) {
        for (const Memory memory : {Memory::ordinary, Memory::shared}) {
          const Case c{.kind = static_cast<tutti_call_kind>(kind),
                       .count = memory == Memory::shared ? 9000U : 5U,
                       .memory = memory};
          trials.push_back(std::make_unique<Trial>(comm.get(), c));
          comm.submit({&trials.back()->call(), 1}, stream);
        }
      }
      comm.barrier(stream);
      EXPECT_TRUE(comm.history().empty());
      gate.open();
      EXPECT_OK(sync(stream));
      for (const auto& trial : trials) EXPECT_TRUE(trial->verify());
    });
  }
}

TEST(Streams, CopyTheirArraysAndOverlappingRanges) {
  on_ranks({}, [](const Comm& comm) {
    const Stream stream;
    const Ints in(comm.rank() + 1, comm.rank() + 7);
    Ints out(4);
    std::vector<size_t> counts{1, 2};
    Gate gate(stream);
    comm.all_gather_v(in, out, {counts}, stream);
    stream.copy(std::span(out).last(3), std::span(out).first(3));
    counts = {0, 0};
    gate.open();
    EXPECT_OK(sync(stream));
    EXPECT_EQ(out, (Ints{7, 7, 8, 8}));
  });
}

TEST(Streams, KeepTheOrderInWhichCollectivesWereQueued) {
  on_ranks({}, [](const Comm& comm) {
    const Stream one, other;
    Ints first{1}, second{10}, third{100};
    Gate gate(comm.rank() == 0 ? one : other);
    sum(comm, first, one);
    sum(comm, second, other);
    gate.open();
    sum(comm, third);
    EXPECT_OK(sync(other));
    EXPECT_OK(sync(one));
    EXPECT_EQ((Ints{first[0], second[0], third[0]}), (Ints{2, 20, 200}));
  });
}

TEST(Streams, LetRanksUseCommunicatorsInDifferentOrders) {
  for (const Mode mode : {Mode::processes, Mode::threads}) {
    on_ranks({3, mode}, [](const Comm& world) {
      const std::array comms{world.split(0), world.split(0), world.split(0)};
      const std::array<Stream, 3> streams;
      for (int round = 0; round < 20; ++round) {
        std::vector<Ints> data(3);
        for (int i = 0; i < 3; ++i) {
          const int k = (i + world.rank() * round) % 3;
          data[k].assign(round % 2 != 0 ? 50'000 : 1, k + 1);
          sum(comms[k], data[k], streams[k]);
        }
        for (int i = 0; i < 3; ++i) EXPECT_OK(sync(streams[(i + world.rank()) % 3]));
        for (int k = 0; k < 3; ++k) EXPECT_EQ(data[k].back(), 3 * (k + 1));
      }
    });
  }
}

TEST(Streams, TakeTasksAndSynchronisesFromManyThreads) {
  alone([] {
    const Stream stream;
    std::array<int, 4> counts{};
    int total = 0;
    std::vector<std::jthread> threads;
    threads.reserve(counts.size());
    for (int& count : counts) {
      threads.emplace_back([&, own = &count] {
        for (int i = 1; i <= 2000; ++i) {
          stream.run([&total, own] { ++*own, ++total; });
          if (i % 10 != 0) continue;
          EXPECT_OK(sync(stream));
          ASSERT_EQ(*own, i);
        }
      });
    }
    threads.clear();
    EXPECT_EQ(total, 8000);
  });
}

bool thread_sleeps(pid_t thread) {
  std::string status;
  std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), status);
  return status.find(") S ") != std::string::npos;
}

TEST(Streams, KeepNoCallerWaitingForTasksThatCameAfterItsSynchronise) {
  alone([] {
    const Stream stream;
    for (int round = 0; round < 50; ++round) {
      const Event returned;
      std::atomic<pid_t> other_id{0};
      std::jthread other;
      stream.run([&] {
        other = std::jthread([&] {
          other_id = gettid();
          EXPECT_OK(sync(stream));
          EXPECT_OK(tutti_stream_record(nullptr, returned.get()));
        });
        while (!thread_sleeps(other_id)) std::this_thread::yield();
        stream.wait(returned, 10);
      });
      ASSERT_OK(sync(stream));
      ASSERT_OK(sync(stream));  // it comes before the other thread has woken
    }
  });
}

TEST(Streams, UseNoCpuWhenIdleOrWaiting) {
  alone([] {
    const Stream idle, waiting;
    const Event event;
    for (int i = 0; i < 100; ++i) idle.run([] {}), idle.synchronize();
    waiting.wait(event);
    const auto usage = [] {
      rusage used{};
      getrusage(RUSAGE_SELF, &used);
      return std::pair(used.ru_nvcsw, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
    };
    const auto before = usage();
    std::this_thread::sleep_for(Seconds(0.3));
    // A wait with a time limit looks at the clock now and then, to notice a suspension.
    EXPECT_LT(usage().first - before.first, 60) << "wake-ups";
    EXPECT_LT(usage().second - before.second, 0.03) << "seconds";
    idle.record(event);
  });
}

TEST(Streams, ReleaseEachContextOnce) {
  alone([] {
    const auto release = [](void* count) { ++*static_cast<int*>(count); };
    const auto pass = [](void*) { return TUTTI_OK; };
    const auto fail = [](void*) { return TUTTI_ERROR_TIMEOUT; };
    int released = 0;
    tutti_stream* stream = nullptr;
    ASSERT_OK(tutti_stream_create(nullptr, &stream));
    EXPECT_ERROR(tutti_stream_run(stream, nullptr, &released, release), kBad, {"null"});
    EXPECT_ERROR(tutti_stream_run(nullptr, fail, &released, release), TUTTI_ERROR_TIMEOUT);
    EXPECT_EQ(released, 0);
    EXPECT_OK(tutti_stream_run(nullptr, pass, &released, release));
    EXPECT_EQ(released, 1);
    for (const tutti_host_function function : {+pass, +fail, +pass}) {
      const auto atomically = [](void* count) { ++std::atomic_ref(*static_cast<int*>(count)); };
      EXPECT_OK(tutti_stream_run(stream, function, &released, atomically));
    }
    EXPECT_ERROR(tutti_stream_destroy(stream), TUTTI_ERROR_TIMEOUT, {"host function returned"});
    EXPECT_EQ(released, 4);
  });
}

TEST(Streams, RefuseBadArgumentsAtOnceAndGoOn) {
  on_ranks({}, [](const Comm& comm) {
    const Stream stream("own");
    const Event event;
    tutti_event* made = nullptr;
    int idle = 0;
    EXPECT_ERROR(
        tutti_all_reduce(comm.get(), nullptr, nullptr, 1, TUTTI_INT8, TUTTI_SUM, stream.get()),
        kBad);
    EXPECT_ERROR(tutti_stream_copy(stream.get(), nullptr, &idle, 1), kBad);
    EXPECT_ERROR(tutti_stream_wait(stream.get(), event.get(), NAN), kBad, {"timeout"});
    EXPECT_ERROR(tutti_stream_wait(stream.get(), nullptr, 0), kBad, {"event"});
    EXPECT_ERROR(tutti_stream_record(stream.get(), nullptr), kBad);
    EXPECT_ERROR(tutti_stream_query(stream.get(), nullptr), kBad);
    EXPECT_ERROR(tutti_stream_create("", nullptr), kBad);
    EXPECT_ERROR(tutti_event_create("", 2, &made), kBad, {"flags"});
    EXPECT_OK(tutti_stream_destroy(nullptr));
    EXPECT_OK(tutti_event_destroy(nullptr));
    stream.run([&] {
      EXPECT_ERROR(sync(stream), kBad, {"\"own\"", "same stream"});
      EXPECT_ERROR(tutti_stream_destroy(stream.get()), kBad);
    });
    comm.barrier(stream);
    EXPECT_OK(sync(stream));
    expect_all_passed(run_forked(1, [&](int) {
      EXPECT_ERROR(sync(stream), kBad, {"forked"});
      EXPECT_ERROR(tutti_event_reset(event.get()), kBad, {"forked"});
      _exit(0);
    }));
  });
}

TEST(StreamFailure, SkipsLaterWorkReleasesWaitersAndIsReportedOnce) {
  alone([] {
    const Stream failing, waiting;
    const Event event;
    int ran = 0;
    waiting.wait(event, INFINITY);
    waiting.run([&] { ++ran; });
    failing.run(throw_disk_full);
    failing.run([] { throw std::runtime_error("a second cause"); });
    failing.run([&] { ++ran; });
    failing.record(event);
    EXPECT_ERROR(tutti_event_synchronize(event.get(), 0), TUTTI_ERROR_SYSTEM, {"disk is full"});
    EXPECT_ERROR(sync(waiting), TUTTI_ERROR_SYSTEM, {"disk is full"});
    EXPECT_ERROR(sync(failing), TUTTI_ERROR_SYSTEM, {"disk is full"});
    EXPECT_EQ(ran, 0);
    failing.run([&] { ++ran; });
    EXPECT_OK(sync(failing));
    EXPECT_EQ(ran, 1);
  });
}

TEST(StreamFailure, TellsPeersThatWaitInSkippedCalls) {
  for (const bool message : {false, true}) {
    const Latch told(2);
    on_ranks({}, [&](const Comm& comm) {
      const Stream stream;
      Ints data{5};
      if (comm.rank() == 1) stream.run(throw_disk_full);
      const tutti_call transfer = comm.rank() == 1 ? send_call(data, 0, 0) : recv_call(data, 1, 0);
      comm.submit(std::array{message ? transfer : sum_call(data)}, stream);
      // Rank 1 does not synchronise until its peer has heard.
      if (comm.rank() == 0) {
        EXPECT_ERROR(sync(stream), message ? TUTTI_ERROR_ABORTED : TUTTI_ERROR_MISMATCH,
                     {"skipped", "disk is full"}, 1);
      }
      told.arrive_and_wait();
      if (comm.rank() == 1) EXPECT_ERROR(sync(stream), TUTTI_ERROR_SYSTEM, {"disk is full"});
    });
  }
}

TEST(StreamFailure, OnAllRanksLeavesTheCommunicatorUsable) {
  on_ranks({3}, [](const Comm& comm) {
    const Stream stream;
    Ints data{5};
    stream.run(throw_disk_full);
    sum(comm, data, stream);
    comm.submit(std::array{sum_call(data), barrier_call()}, stream);
    EXPECT_ERROR(sync(stream), TUTTI_ERROR_SYSTEM);
    expect_usable(comm.get());
    EXPECT_EQ(data, Ints{5});
  });
}

TEST(StreamFailure, NamesADeadPeer) {
  const auto exits = run_ranks({}, [](tutti_comm* comm) {
    if (tutti_comm_rank(comm) == 1) std::raise(SIGKILL);
    const Stream stream;
    EXPECT_OK(tutti_barrier(comm, stream.get()));
    EXPECT_ERROR(sync(stream), TUTTI_ERROR_PEER_LOST, {"rank 1"}, 1);
  });
  EXPECT_EQ(exits, (std::vector{Passed(), KilledBy(SIGKILL)}));
}

TEST(StreamFailure, FollowsTheDestructionOfACommunicator) {
  expect_ranks_pass({1}, [](tutti_comm*& comm) {
    const Stream stream;
    Gate gate(stream);
    EXPECT_OK(tutti_barrier(comm, stream.get()));
    EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    gate.open();
    EXPECT_ERROR(sync(stream), TUTTI_ERROR_ABORTED, {"destroyed"});
  });
}

TEST(Events, OrderStreamsEvenIfTheWaitComesFirst) {
  alone([] {
    const Stream producer, consumer;
    const Event event;
    int made = 0;
    for (int round = 1; round <= 200; ++round) {
      event.reset();
      EXPECT_EQ(event.state(), TUTTI_EVENT_UNRECORDED);
      if (round % 2 == 0) consumer.wait(event);
      Gate gate(producer);
      producer.run([&] { ++made; });
      producer.record(event);
      if (round % 2 != 0) consumer.wait(event);
      consumer.run([&] { EXPECT_EQ(made, round); });
      EXPECT_EQ(event.state(), TUTTI_EVENT_PENDING);
      gate.open();
      EXPECT_OK(sync(consumer));
      EXPECT_EQ(event.state(), TUTTI_EVENT_REACHED);
    }
  });
}

TEST(Events, MatchAWaitWithTheLatestRecordWhenItIsQueued) {
  alone([] {
    const Stream held, waiting;
    const Event event;
    Gate gate(held), before_the_wait(waiting);
    held.record(event);
    EXPECT_OK(tutti_stream_record(nullptr, event.get()));
    waiting.wait(event);
    held.record(event);
    before_the_wait.open();
    EXPECT_OK(sync(waiting));
    EXPECT_ERROR(tutti_stream_wait(nullptr, event.get(), 0.01), TUTTI_ERROR_TIMEOUT, {"holds up"});
    gate.open();
  });
}

TEST(Events, PairTheNthWaitWithTheNthRecordInAnyInterleaving) {
  alone([] {
    std::string order = "rrrwww";
    do {
      SCOPED_TRACE(order);
      const Event event("paired", TUTTI_EVENT_PAIRED);
      const std::array<Stream, 3> recorders, waiters;
      // Each record hands on a failure of its own, which shows who met it.
      for (int records = 0, waits = 0; const char step : order) {
        if (step == 'w') {
          waiters[waits++].wait(event), event.reset();
          continue;
        }
        recorders[records].run(
            [=] { throw std::runtime_error("record " + std::to_string(records)); });
        recorders[records++].record(event);
      }
      for (int n = 0; n < 3; ++n) {
        EXPECT_ERROR(sync(waiters[n]), TUTTI_ERROR_ABORTED, {"record " + std::to_string(n)});
      }
    } while (std::ranges::next_permutation(order).found);

    const Event event("paired", TUTTI_EVENT_PAIRED);
    for (int n = 0; n < 5; ++n) EXPECT_OK(tutti_stream_record(nullptr, event.get()));
    for (int n = 0; n < 5; ++n) {
      EXPECT_OK(tutti_stream_wait(nullptr, event.get(), 0));
      event.reset();
    }
    EXPECT_ERROR(tutti_stream_wait(nullptr, event.get(), 0.01), TUTTI_ERROR_TIMEOUT);
  });
}

TEST(Events, TimeOutNamingTheEventAndTheStream) {
  alone([] {
    setenv("TUTTI_TIMEOUT", "0.02", 1);
    const Event event("gradients ready");
    const Stream stream("optimiser");
    for (const double timeout : {0.0, 0.01}) {
      stream.wait(event, timeout);
      EXPECT_ERROR(sync(stream), TUTTI_ERROR_TIMEOUT,
                   {"\"gradients ready\"", "\"optimiser\"", "No record",
                    timeout == 0 ? "0.02 s" : "0.01 s"});
    }
  });
}

TEST(Events, MayBeDestroyedWhileInUse) {
  alone([] {
    const Stream recording, matched, unmatched;
    Gate gate(recording);
    {
      const Event recorded, never("never");
      recording.record(recorded);
      matched.wait(recorded);
      unmatched.wait(never, INFINITY);
    }
    gate.open();
    EXPECT_OK(sync(matched));
    EXPECT_ERROR(sync(unmatched), TUTTI_ERROR_ABORTED, {"\"never\" was destroyed"});
  });
}

TEST(Events, MeasureWhenTheyWereReached) {
  alone([] {
    const Stream stream;
    const Event start, end("end");
    double seconds = 0;
    EXPECT_OK(tutti_event_synchronize(end.get(), 0));
    const auto before = Clock::now();
    EXPECT_OK(tutti_stream_record(nullptr, start.get()));
    Gate gate(stream);
    stream.run([] { std::this_thread::sleep_for(Seconds(0.02)); });
    stream.record(end);
    EXPECT_ERROR(tutti_event_elapsed(start.get(), end.get(), &seconds), kBad, {"\"end\""});
    gate.open();
    end.synchronize();
    EXPECT_GE(end.seconds_since(start), 0.02);
    EXPECT_LE(end.seconds_since(start), Seconds(Clock::now() - before).count());
  });
}

}  // namespace
}  // namespace tutti::test
