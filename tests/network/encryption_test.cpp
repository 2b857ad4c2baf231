// What somebody on the network can read and change. Every connection here is the test's own.
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/in.h>

#include <thread>

#include "base/tls_wire.hpp"
#include "support/calls.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"
#include "support/two_machines.hpp"

namespace tutti::test {
namespace {

// Two ends of TLS, and the test between them.
class TappedPair {
 public:
  explicit TappedPair(const crypto::Block& servers_key = {},
                      uint64_t records_under_one_key = TlsWire::kRecordsUnderOneKey)
      : client(plug(0), {}, TlsWire::Role::client, records_under_one_key),
        server(plug(1), servers_key, TlsWire::Role::server) {}

  bool shake_hands() {
    std::array<bool, 2> is_through{};
    for (int round = 0; round < 4; ++round) {
      is_through[0] = is_through[0] || client.shake_hands();
      pass(0);
      is_through[1] = is_through[1] || server.shake_hands();
      pass(1);
    }
    return is_through[0] && is_through[1];
  }

  /// Passes on what one end has sent, with a bit flipped at `damage`. Returns how much that was.
  size_t pass(int from, size_t damage = SIZE_MAX) {
    Bytes bytes(20'000);
    bytes.resize(taps_[from].receive(bytes));
    if (damage < bytes.size()) bytes[damage] ^= std::byte{1};
    if (!bytes.empty()) EXPECT_EQ(taps_[1 - from].send(bytes), bytes.size());
    return bytes.size();
  }

  void receive_into(Bytes& received) {
    for (Bytes piece(3000);;) {
      const size_t bytes = server.receive(std::array{iovec{piece.data(), piece.size()}});
      if (bytes == 0) return;
      received.insert(received.end(), piece.begin(), piece.begin() + static_cast<ptrdiff_t>(bytes));
    }
  }

 private:
  StreamSocket plug(int side) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    taps_[side] = StreamSocket({ends[0], "pair"});
    return StreamSocket({ends[1], "pair"});
  }

  std::array<StreamSocket, 2> taps_;

 public:
  TlsWire client;
  TlsWire server;
};

TEST(Tls, CarriesPartsOfAnyLengthThroughAFullSocketAndChangesOfKey) {
  TappedPair pair({}, 7);
  ASSERT_TRUE(pair.shake_hands());
  EXPECT_EQ(pair.client.session_name(), pair.server.session_name());
  Bytes sent = random_values(TUTTI_UINT8, 3'000'000, 1);
  Bytes received;
  for (size_t at = 0, turn = 0; received.size() < sent.size() && !pair.server.ended(); ++turn) {
    const size_t first = std::min(1 + turn * turn % 20'000, sent.size() - at);
    const size_t second = std::min(turn % 3 * 300'000, sent.size() - at - first);
    const std::array parts{iovec{sent.data() + at, first}, iovec{sent.data() + at + first, second}};
    if (first != 0) at += pair.client.send(std::span(parts).first(second != 0 ? 2 : 1));
    pair.client.flush();
    pair.pass(0);
    pair.receive_into(received);
  }
  EXPECT_TRUE(received == sent);
}

TEST(Tls, NeedsTheSameKeyAtBothEnds) {
  TappedPair pair({1});
  EXPECT_FALSE(pair.shake_hands());
  EXPECT_TRUE(pair.server.ended());
}

TEST(Tls, DeliversNothingOfARecordWithAnAlteredByte) {
  Bytes sent = random_values(TUTTI_UINT8, 10, 1);
  Bytes more(20'000);
  for (size_t damage = 0, length = 1; damage < length; ++damage) {
    TappedPair pair;
    ASSERT_TRUE(pair.shake_hands());
    pair.client.send(std::array{iovec{sent.data(), sent.size()}});
    length = pair.pass(0, damage);
    // A length that has grown shows only when more has come.
    pair.client.send(std::array{iovec{more.data(), more.size()}});
    Bytes received;
    while (pair.pass(0) != 0) pair.receive_into(received);
    EXPECT_EQ(received, Bytes()) << damage;
    EXPECT_TRUE(pair.server.ended() && pair.server.lost()) << damage;
  }
}

Job with_encryption(const std::array<const char*, 2>& settings) {
  return {.size = 2, .limit = kPromptly, .prepare = [settings](tutti_comm_options& options) {
            options.host = options.rank == 0 ? "a" : "b";
            setenv("TUTTI_ENCRYPT", settings[options.rank], 1);
          }};
}

TEST(Encryption, OnLoopbackCarriesLargeCallsAndMessages) {
  Job job = with_encryption({"always", "always"});
  job.limit = kTimeLimit;
  expect_ranks_pass(job, [](tutti_comm* comm) {
    EXPECT_TRUE(gives_right_result(comm, {.count = 3'000'001}));
    const int peer = 1 - tutti_comm_rank(comm);
    const Ints sent = ascending(1'000'000, peer);
    Ints received(sent.size());
    const std::array calls{send_call(sent, peer, 0), recv_call(received, peer, 0)};
    ASSERT_OK(tutti_submit(comm, calls.data(), calls.size(), nullptr));
    EXPECT_TRUE(received == ascending(sent.size(), 1 - peer));
  });
}

TEST(Encryption, ThatOneRankTurnsOffIsAnErrorOnBoth) {
  for (const int odd : {0, 1}) {
    const tutti_unique_id id = new_id();
    expect_all_passed(run_forked(2, [&](int rank) {
      tutti_comm_options options = options_for(id, rank, 2);
      with_encryption({odd == 0 ? "0" : "", odd == 1 ? "0" : ""}).prepare(options);
      tutti_comm* comm = nullptr;
      EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_MISMATCH, {"TUTTI_ENCRYPT=0"},
                   odd);
    }));
  }
}

using Cable = OnTwoMachines;

// The host's name travels at set-up, the reason of an abort on a control link, and the rest as
// data.
TEST_F(Cable, ShowsNothingOfAJobUnlessEncryptionIsOff) {
  for (const bool encrypts : {true, false}) {
    on_two_machines([&](const TwoMachines& machines) {
      const std::array<std::string, 4> secrets{"name-of-the-host", "in a collective!",
                                               "in a message....", "why it aborted"};
      ASSERT_EQ(unshare(CLONE_NEWUTS), 0);
      ASSERT_EQ(sethostname(secrets[0].data(), secrets[0].size()), 0);
      const Descriptor tap(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0), "tap the cable");
      const sockaddr_ll cable{AF_PACKET, htons(ETH_P_ALL),
                              static_cast<int>(if_nametoindex("cable"))};
      ASSERT_EQ(bind(tap.get(), reinterpret_cast<const sockaddr*>(&cable), sizeof cable), 0);
      const int room = 8 << 20;
      setsockopt(tap.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);

      encrypts ? unsetenv("TUTTI_ENCRYPT") : setenv("TUTTI_ENCRYPT", "0", 1);
      const Latch has_received(2);
      expect_ranks_pass(machines.job("ab"), [&](tutti_comm* comm) {
        const bool is_first = tutti_comm_rank(comm) == 0;
        std::string text = is_first ? secrets[1] : std::string(16, ' ');
        ASSERT_OK(tutti_broadcast(comm, text.data(), 16, TUTTI_UINT8, 0, nullptr));
        EXPECT_EQ(text, secrets[1]);
        ASSERT_OK(is_first
                      ? tutti_send(comm, secrets[2].data(), 16, TUTTI_UINT8, 1, 0, nullptr)
                      : tutti_recv(comm, text.data(), 16, TUTTI_UINT8, 0, 0, nullptr, nullptr));
        has_received.arrive_and_wait();
        if (is_first) EXPECT_OK(tutti_comm_abort(comm, secrets[3].c_str()));
        EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_ABORTED, {secrets[3]});
      });

      std::string seen;
      std::string packet(70'000, '\0');
      for (ssize_t bytes = 0; (bytes = recv(tap.get(), packet.data(), packet.size(), 0)) > 0;) {
        seen.append(packet, 0, bytes);
      }
      for (const std::string& secret : secrets) {
        EXPECT_EQ(seen.find(secret) == std::string::npos, encrypts) << secret;
      }
    });
  }
}

}  // namespace
}  // namespace tutti::test
