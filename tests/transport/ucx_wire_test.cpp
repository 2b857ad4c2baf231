// Where UCX cannot reach the other end of a wire, a peer that has gone is told from a wrong
// setting.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include "base/error.hpp"
#include "support/ranks.hpp"
#include "transport/wire_makers.hpp"

namespace tutti::test {
namespace {

class UcxWire : public ::testing::Test {
 protected:
  /// Sends to a peer that has greeted and then ended its worker, until the wire breaks.
  static void send_to_lost_worker(bool line_stays_open) {
    std::array<int, 2> fds{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()), 0);
    const auto wire_on = [](WireMaker& maker, int fd) {
      return maker.make(StreamSocket(Descriptor(fd, "make a socket")));
    };
    Descriptor kept;
    if (line_stays_open) kept = Descriptor(dup(fds[1]), "copy a socket");
    const auto maker = open_wire_maker(Transport::ucx);
    const auto wire = wire_on(*maker, fds[0]);
    wire_on(*open_wire_maker(Transport::ucx), fds[1]);

    char byte = 0;
    while (!wire->broken()) wire->send(std::array{iovec{&byte, 1}});
  }
};

TEST_F(UcxWire, BreaksIfItsPeerGoesBeforeItIsReached) {
  expect_all_passed(run_forked(1, [](int) { EXPECT_NO_THROW(send_to_lost_worker(false)); }));
}

TEST_F(UcxWire, BlamesTheSettingsIfAPeerThatIsThereCannotBeReached) {
  expect_all_passed(run_forked(1, [](int) {
    EXPECT_THAT([] { send_to_lost_worker(true); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("UCX_TLS")));
  }));
}

}  // namespace
}  // namespace tutti::test
