// How a wire over UCX begins and ends.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <thread>

#include "base/error.hpp"
#include "base/socket_wire.hpp"
#include "support/ranks.hpp"
#include "transport/wire_makers.hpp"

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

  std::array<std::unique_ptr<Wire>, 2> wires;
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

}  // namespace
}  // namespace tutti::test
