// Where UCX cannot reach the other end of a wire, a peer that has gone is told from a wrong
// setting.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <thread>

#include "base/error.hpp"
#include "bootstrap/line.hpp"
#include "support/ranks.hpp"
#include "transport/wire_makers.hpp"

namespace tutti::test {
namespace {

// A wire whose peer greets, and then loses its worker but not yet its line.
class UcxWire : public ::testing::Test {
 protected:
  /// Sends until the wire breaks. `then` gets the peer's end of the line.
  static void send_to_lost_worker(const std::function<void(int line)>& then) {
    std::array<int, 2> fds{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()), 0);
    const auto socket_on = [](int fd) { return StreamSocket(Descriptor(fd, "make a socket")); };
    Line peer(socket_on(fds[1]));
    const auto maker = open_wire_maker(Transport::ucx);
    const auto wire = maker->make(socket_on(fds[0]));
    {
      std::array<int, 2> own{};
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, own.data()), 0);
      Line tap(socket_on(own[0]));
      open_wire_maker(Transport::ucx)->make(socket_on(own[1]));
      const Line::Message greeting = tap.receive().value();
      peer.send(greeting.kind, greeting.body, after(1));
    }

    const std::jthread later(then, fds[1]);
    char byte = 0;
    while (!wire->broken()) wire->send(std::array{iovec{&byte, 1}});
  }
};

TEST_F(UcxWire, BreaksIfItsPeerGoesBeforeItIsReached) {
  expect_all_passed(run_forked(1, [](int) {
    EXPECT_NO_THROW(send_to_lost_worker([](int line) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      shutdown(line, SHUT_RDWR);
    }));
  }));
}

TEST_F(UcxWire, BlamesTheSettingsIfAPeerThatIsThereCannotBeReached) {
  expect_all_passed(run_forked(1, [](int) {
    EXPECT_THAT([] { send_to_lost_worker([](int) {}); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("UCX_TLS")));
  }));
}

}  // namespace
}  // namespace tutti::test
