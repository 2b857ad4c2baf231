// How a wire over UCX begins, carries messages and ends.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "base/socket_wire.hpp"
#include "transport/channel_end.hpp"
#include "transport/net/transfers.hpp"
#include "transport/ucx/worker.hpp"
#include "transport/ucx_spy.hpp"

namespace tutti::test {
namespace {

std::array<std::unique_ptr<Wire>, 2> connected_lines() {
  std::array<int, 2> fds{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()), 0);
  return {std::make_unique<SocketWire>(StreamSocket(Descriptor(fds[0], "make a socket"))),
          std::make_unique<SocketWire>(StreamSocket(Descriptor(fds[1], "make a socket")))};
}

// A wire whose peer greets, and then loses its worker but not yet its line.
class UcxWire : public ::testing::Test {
 protected:
  /// Sends until the wire breaks. `then` gets the peer's end of the line.
  static void send_to_lost_worker(const std::function<void(std::unique_ptr<Wire>&)>& then) {
    auto [ours, peer] = connected_lines();
    const auto maker = open_wire_maker(Transport::ucx);
    const auto wire = maker->make(std::move(ours));
    {
      auto [tap, lost] = connected_lines();
      const auto lost_maker = open_wire_maker(Transport::ucx);
      const auto lost_wire = lost_maker->make(std::move(lost));
      std::vector<char> greeting(64 << 10);
      const size_t bytes = tap->receive(std::array{iovec{greeting.data(), greeting.size()}});
      ASSERT_EQ(peer->send(std::array{iovec{greeting.data(), bytes}}), bytes);
    }

    const std::jthread later(then, std::ref(peer));
    char byte = 0;
    while (!wire->broken()) wire->send(std::array{iovec{&byte, 1}});
  }
};

TEST_F(UcxWire, BreaksIfItsPeerGoesBeforeItIsReached) {
  expect_all_passed(run_forked(1, [](int) {
    EXPECT_NO_THROW(send_to_lost_worker([](std::unique_ptr<Wire>& line) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      line.reset();
    }));
  }));
}

TEST_F(UcxWire, BlamesTheSettingsIfAPeerThatIsThereCannotBeReached) {
  expect_all_passed(run_forked(1, [](int) {
    EXPECT_THAT([] { send_to_lost_worker([](std::unique_ptr<Wire>&) {}); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("UCX_TLS")));
  }));
}

struct UcxEnds {
  UcxEnds(WireMaker& first, WireMaker& second) {
    auto [one, other] = connected_lines();
    wires = {first.make(std::move(one)), second.make(std::move(other))};
  }

  /// Returns once a byte has gone each way.
  void connect() const {
    for (const int from : {0, 1}) {
      char out = 0;
      char in = 0;
      for (size_t sent = 0, received = 0; sent + received != 2;) {
        if (sent == 0) sent = wires[from]->send(std::array{iovec{&out, 1}});
        if (received == 0) received = wires[1 - from]->receive(std::array{iovec{&in, 1}});
      }
    }
  }

  std::array<std::unique_ptr<Wire>, 2> wires;
};

struct UcxPair {
  UcxPair() { ends.connect(); }

  std::array<ucx::Worker, 2> workers;
  UcxEnds ends{workers[0], workers[1]};
};

TEST_F(UcxWire, MayBeDestroyedAtAnyStepOfConnecting) {
  expect_all_passed(run_forked(1, [](int) {
    std::vector<char> bytes(1 << 20);
    for (int round = 0; round < 100; ++round) {
      const std::array makers{open_wire_maker(Transport::ucx), open_wire_maker(Transport::ucx)};
      const std::array pairs{UcxEnds(*makers[0], *makers[1]), UcxEnds(*makers[1], *makers[0])};
      for (int step = 0; step <= round % 10; ++step) {
        Wire& wire = *pairs[step / 2 % 2].wires[step % 2];
        wire.send(std::array{iovec{bytes.data(), round / 10 % 2 == 0 ? 1 : bytes.size()}});
      }
    }
  }));
}

TEST_F(UcxWire, HoldsBackWhatTheOtherEndHasNotAskedFor) {
  expect_all_passed(run_forked(1, [](int) {
    constexpr size_t kAll = 32 << 20;
    const std::array makers{open_wire_maker(Transport::ucx), open_wire_maker(Transport::ucx)};
    std::vector<char> out(kAll, 'x');
    std::vector<char> in(kAll);
    const UcxEnds ends(*makers[0], *makers[1]);
    size_t sent = 0;
    const auto send = [&] {
      if (sent < kAll) sent += ends.wires[0]->send(std::array{iovec{&out[sent], kAll - sent}});
    };
    for (const Time until = after(0.3); now() < until;) send();
    EXPECT_LE(sent, kAll / 4);
    for (size_t received = 0; received < kAll; send()) {
      received += ends.wires[1]->receive(std::array{iovec{&in[received], kAll - received}});
    }
    EXPECT_TRUE(in == out);
  }));
}

TEST_F(UcxWire, HasSeveralTransfersInFlightInBothDirections) {
  expect_all_passed(run_forked(1, [](int) {
    UcxSpy& spy = UcxSpy::install();
    UcxPair pair;
    constexpr size_t kCount = 3;
    const Bytes out = pattern(kCount * kMiB, 1);
    std::array in{Bytes(out.size()), Bytes(out.size())};
    std::deque<Transfers> ranks;
    spy.hides_completions = true;
    for (const int rank : {0, 1}) {
      const auto connect = [wire = std::shared_ptr(std::move(pair.ends.wires[rank]))](int) {
        return wire;
      };
      Transfers& transfers = ranks.emplace_back(Transfers::Connections{connect, [](int) {}}, 2);
      for (size_t at = 0; at < out.size(); at += kMiB) {
        transfers.send(1 - rank, &out[at], kMiB);
        transfers.receive(1 - rank, &in[rank][at], kMiB);
      }
    }
    const auto advance_until = [&](const std::function<bool()>& holds) {
      for (const Time limit = after(kPromptly.count()); !holds() && now() < limit;) {
        for (Transfers& transfers : ranks) transfers.advance();
      }
    };
    advance_until([&] { return spy.long_receives == 2 * kCount; });
    EXPECT_EQ(spy.long_sends, 2 * kCount);
    EXPECT_EQ(spy.long_receives, 2 * kCount);
    spy.hides_completions = false;
    advance_until([&] { return std::ranges::all_of(ranks, &Transfers::idle); });
    EXPECT_TRUE(in[0] == out && in[1] == out);
  }));
}

TEST_F(UcxWire, KeepsTheStreamHoweverEachEndCutsIt) {
  expect_all_passed(run_forked(1, [](int) {
    const UcxPair pair;
    Bytes out = pattern(16 * kMiB, 1);
    Bytes in(out.size());
    std::minstd_rand random(1);
    const auto cut = [&](std::span<std::byte> rest) {
      std::vector<iovec> parts;
      for (; !rest.empty(); rest = rest.subspan(parts.back().iov_len)) {
        const size_t bytes = 1 + random() % (size_t{2} << random() % 21);
        parts.push_back({rest.data(), std::min(bytes, rest.size())});
      }
      return parts;
    };
    const auto skip = [](std::vector<iovec>& parts, size_t bytes) {
      for (; !parts.empty() && bytes >= parts[0].iov_len; parts.erase(parts.begin())) {
        bytes -= parts[0].iov_len;
      }
      if (bytes == 0) return;
      parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + bytes, parts[0].iov_len - bytes};
    };
    std::vector<iovec> unsent = cut(out);
    for (std::vector<iovec> unfilled = cut(in); !unfilled.empty();) {
      if (!unsent.empty()) skip(unsent, pair.ends.wires[0]->send(unsent));
      skip(unfilled, pair.ends.wires[1]->receive(unfilled));
    }
    EXPECT_TRUE(in == out);
  }));
}

TEST_F(UcxWire, LeavesItsBufferAloneOnceDestroyedInMidReceive) {
  expect_all_passed(run_forked(1, [](int) {
    UcxSpy& spy = UcxSpy::install();
    UcxPair pair;
    Bytes out = pattern(8 * kMiB, 1);  // it is more than may be sent ahead
    Bytes in(out.size());
    size_t sent = 0;
    const auto send = [&] {
      sent += pair.ends.wires[0]->send(std::array{iovec{&out[sent], out.size() - sent}});
    };
    for (size_t received = 0; spy.long_receives == 0; send()) {
      received +=
          pair.ends.wires[1]->receive(std::array{iovec{&in[received], in.size() - received}});
    }
    pair.ends.wires[1].reset();
    std::ranges::fill(in, std::byte{0});
    while (!pair.ends.wires[0]->broken()) send();
    EXPECT_TRUE(in == Bytes(in.size()));
  }));
}

TEST_F(UcxWire, OutlivesAFailedCommunicatorThatSentTheSameBuffer) {
  expect_all_passed(run_forked(1, [](int) {
    Bytes out = pattern(kMiB, 1);
    Bytes in(out.size());
    const std::array all{iovec{out.data(), out.size()}};
    const UcxPair pair;
    size_t sent = pair.ends.wires[0]->send(all);
    for (int round = 0; round < 5; ++round) {
      UcxPair failing;
      failing.ends.wires[0]->send(all);
      failing.ends.wires[0].reset();
    }
    for (size_t received = 0; sent == 0 || received < in.size();) {
      if (sent == 0) sent = pair.ends.wires[0]->send(all);
      if (received == 0)
        received = pair.ends.wires[1]->receive(std::array{iovec{in.data(), in.size()}});
    }
    EXPECT_TRUE(in == out);
  }));
}

TEST_F(UcxWire, IsWokenWhileAnotherCommunicatorsWorkerIsStuck) {
  expect_all_passed(run_forked(1, [](int) {
    const Latch woken(1);
    UcxPair stuck;
    const UcxPair pair;
    char byte = 0;
    const auto held = stuck.workers[1].lock();
    stuck.ends.wires[0]->send(std::array{iovec{&byte, 1}});
    // By now the thread has found that it has work for the stuck one.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::vector<pollfd> none;
    pair.ends.wires[1]->set_waker([&] { woken.count_down(); });
    ASSERT_TRUE(pair.ends.wires[1]->watch(POLLIN, none));
    pair.ends.wires[0]->send(std::array{iovec{&byte, 1}});
    woken.wait();
  }));
}

TEST(UcxContext, HasAThreadThatSleepsWhileNothingHappens) {
  expect_all_passed(run_forked(1, [](int) {
    const UcxSpy& spy = UcxSpy::install();
    const UcxPair pair;
    const size_t before = spy.arms;
    const Time start = now();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    EXPECT_LT(static_cast<double>(spy.arms - before), 200 * seconds_between(start, now()));
  }));
}

size_t count_ucx_threads() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"),
                               [](const std::filesystem::path& task) {
                                 std::string name;
                                 std::ifstream(task / "comm") >> name;
                                 return name == "tutti-ucx";
                               });
}

TEST(UcxContext, AndItsThreadAreSharedByAllCommunicators) {
  std::array<JobKey, 20> keys;
  std::ranges::generate(keys, JobKey::random);
  const Latch counted(2);
  expect_all_passed(run_forked(2, [&](int rank) {
    const UcxSpy& spy = UcxSpy::install();
    std::deque<ChannelEnd> ends;
    for (const JobKey& key : keys) ends.emplace_back(BootstrapConfig{key, rank, 2}, Transport::ucx);
    for (ChannelEnd& end : ends) signal(end.to(1 - rank), rank, 1);
    for (ChannelEnd& end : ends) await(end, 1 - rank, 1);
    EXPECT_EQ(spy.contexts, 1U);
    EXPECT_EQ(count_ucx_threads(), 1U);
    counted.arrive_and_wait();
  }));
}

}  // namespace
}  // namespace tutti::test
