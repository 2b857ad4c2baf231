// Ports, secrets and strangers. Every address here is loopback, and every port the test's own.
#include <netinet/in.h>
#include <unistd.h>

#include <filesystem>

#include "base/packing.hpp"
#include "base/socket_wire.hpp"
#include "bootstrap/bootstrap_socket.hpp"
#include "bootstrap/config.hpp"
#include "bootstrap/handshake.hpp"
#include "context/connection_manager.hpp"
#include "support/calls.hpp"
#include "support/ranks.hpp"
#include "support/reference.hpp"
#include "support/trial.hpp"
#include "transport/net/one_sided.hpp"

namespace tutti::test {
namespace {

struct Sockets {
  std::vector<SocketAddress> listening;
  size_t connected = 0;
};

// This process's TCP sockets.
Sockets network_sockets() {
  Sockets sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    if (fd <= STDERR_FILENO || getsockname(fd, address, &length) != 0) continue;
    if (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) continue;
    int listens = 0;
    length = sizeof listens;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length);
    if (listens != 0) sockets.listening.push_back(SocketAddress::from(*address));
    sockets.connected += listens == 0 ? 1 : 0;
  }
  return sockets;
}

void await_input(const StreamSocket& socket) {
  pollfd line{socket.fd(), POLLIN};
  poll_until({&line, 1}, now() + kTick);
}

// Returns all that came before the other end hung up.
std::string await_end(StreamSocket& socket) {
  std::string heard;
  for (std::array<char, 256> piece{}; !socket.ended(); await_input(socket)) {
    heard.append(piece.data(), socket.receive(std::as_writable_bytes(std::span(piece))));
  }
  return heard;
}

// Garbage, a length of 4 GiB and silence. The silent ones stay connected.
std::vector<StreamSocket> pester(const SocketAddress& address) {
  for (const Bytes& noise : {random_values(TUTTI_UINT8, 3000, 1), Bytes(100, std::byte{0xff})}) {
    StreamSocket stranger = StreamSocket::dial(address);
    while (stranger.send(noise) == 0 && !stranger.broken()) await_input(stranger);
    EXPECT_LE(await_end(stranger).size(), sizeof(handshake::Challenge) + sizeof(handshake::Proof));
  }
  std::vector<StreamSocket> silent(2 * Acceptor::kMostCallers);
  for (StreamSocket& stranger : silent) stranger = StreamSocket::dial(address);
  return silent;
}

// Two hosts, which meet over TCP.
struct Pair {
  explicit Pair(const std::string& host = "127.0.0.1")
      : address{IpAddress::parse(host).value_or(IpAddress())} {
    address.port = StreamListener::at(address).port();
    rendezvous = address.text();
    EXPECT_OK(tutti_unique_id_from_name(rendezvous.c_str(), &id));
  }

  tutti_comm_options options(int rank) const {
    tutti_comm_options options = options_for(id, rank, 2);
    options.rendezvous = rendezvous.c_str();
    options.secret = "open sesame";
    options.host = rank == 0 ? "a" : "b";
    options.local_size = 1;
    return options;
  }

  SocketAddress address;
  std::string rendezvous;
  tutti_unique_id id{};
};

void join_and_work(const tutti_comm_options& options) {
  tutti_comm* comm = nullptr;
  ASSERT_OK(tutti_comm_init_with(&options, &comm));
  EXPECT_EQ(tutti_comm_host(comm, 1), 1);
  EXPECT_TRUE(gives_right_result(comm, {.count = 100'000}));
  EXPECT_OK(tutti_comm_destroy(comm));
}

// Calls `once` when set-up first keeps the rank waiting.
void when_waiting(tutti_comm_options& options, std::function<void()>& once) {
  options.interrupted_context = &once;
  options.interrupted = [](void* context) {
    if (auto& action = *static_cast<std::function<void()>*>(context)) std::exchange(action, {})();
    return 0;
  };
}

TEST(Ports, AJobOnOneHostOpensNoneHoweverLateARankIs) {
  const std::string job = std::to_string(getpid());
  const Latch waited(1);
  expect_all_passed(run_forked(2, [&](int rank) {
    setenv("RANK", std::to_string(rank).c_str(), 1);
    for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) setenv(name, "2", 1);
    setenv("MASTER_ADDR", "localhost.", 1);
    setenv("TUTTI_JOB_ID", job.c_str(), 1);
    if (rank == 1) waited.wait();
    tutti_comm_options options{.struct_size = sizeof options};
    static const Time start = now();
    options.interrupted_context = const_cast<Latch*>(&waited);
    options.interrupted = [](void* latch) {
      EXPECT_EQ(network_sockets().listening.size(), 0U);
      if (seconds_between(start, now()) > 1.2) static_cast<Latch*>(latch)->count_down();
      return 0;
    };
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    expect_usable(comm);
    EXPECT_EQ(network_sockets().listening.size() + network_sockets().connected, 0U);
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(Ports, DataConnectionsAreMadeOnFirstUse) {
  const Pair pair;
  const Latch counted(2);
  const Latch recounted(2);
  expect_all_passed(run_forked(2, [&](int rank) {
    const tutti_comm_options options = pair.options(rank);
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    const Sockets at_first = network_sockets();
    EXPECT_EQ(at_first.connected, 2U) << "a control link from each rank to the next";
    ASSERT_EQ(at_first.listening.size(), 1U);
    EXPECT_TRUE(at_first.listening[0].ip.is_loopback());
    counted.arrive_and_wait();
    expect_usable(comm);
    EXPECT_EQ(network_sockets().connected, 3U);
    recounted.arrive_and_wait();
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(Ports, AChildIsSetUpOnItsParentsConnections) {
  const Pair pair;
  const Latch waited(1);
  const Latch counted(2);
  expect_all_passed(run_forked(2, [&](int rank) {
    tutti_comm_options options = pair.options(rank);
    const auto expect_no_new_socket = [] {
      EXPECT_EQ(network_sockets().listening.size(), 1U);
      EXPECT_EQ(network_sockets().connected, 2U);
    };
    std::function<void()> look;
    when_waiting(options, look);
    tutti_comm* parent = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &parent));
    look = [&] {
      expect_no_new_socket();
      waited.count_down();
    };
    if (rank == 1) waited.wait();
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_subgroup(parent, std::array{0, 1}.data(), 2, &child));
    expect_no_new_socket();
    counted.arrive_and_wait();
    expect_usable(child);
    EXPECT_OK(tutti_comm_destroy(child));
    EXPECT_OK(tutti_comm_destroy(parent));
  }));
}

TEST(Ports, AreAllClosedByDestroy) {
  const Pair pair;
  expect_all_passed(run_forked(2, [&](int rank) {
    const auto descriptors = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    join_and_work(pair.options(rank));
    const auto at_first = descriptors();
    for (int round = 0; round < 5; ++round) join_and_work(pair.options(rank));
    EXPECT_EQ(descriptors(), at_first);
    EXPECT_EQ(network_sockets().listening.size() + network_sockets().connected, 0U);
  }));
}

TEST(Rendezvous, WorksOverIPv4AndIPv6) {
  for (const char* host : {"127.0.0.1", "::1"}) {
    if (StreamSocket::dial(SocketAddress{*IpAddress::parse(host), 0}).error() == EADDRNOTAVAIL)
      continue;
    const Pair pair(host);
    expect_all_passed(run_forked(2, [&](int rank) { join_and_work(pair.options(rank)); }));
  }
}

TEST(Rendezvous, MovesOnFromAPortThatIsTaken) {
  Pair pair;
  pair.rendezvous = "127.0.0.1";
  const Shared<std::atomic<uint16_t>> first_choice;
  expect_all_passed(run_forked(1, [&](int) {
    tutti_comm_options options = pair.options(0);
    options.interrupted_context = &*first_choice;
    options.interrupted = [](void* port) {
      *static_cast<std::atomic<uint16_t>*>(port) = network_sockets().listening.at(0).port;
      return 1;
    };
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_INTERRUPTED);
  }));
  const StreamListener squatter = StreamListener::at(SocketAddress{pair.address.ip, *first_choice});
  ASSERT_TRUE(squatter);
  expect_all_passed(run_forked(2, [&](int rank) { join_and_work(pair.options(rank)); }));
}

TEST(Rendezvous, NamesWhoIsMissingAndWhereItLooked) {
  const Pair pair;
  for (const int rank : {0, 1}) {
    expect_all_passed(run_forked(1, [&](int) {
      tutti_comm_options options = pair.options(rank);
      options.setup_timeout = 0.2;
      tutti_comm* comm = nullptr;
      EXPECT_ERROR(
          tutti_comm_init_with(&options, &comm), TUTTI_ERROR_TIMEOUT,
          {"rank " + std::to_string(1 - rank) + " did not join", std::to_string(pair.address.port)},
          1 - rank);
    }));
  }
}

TEST(Rendezvous, RefusesAMalformedAddressOrInterface) {
  for (const char* text : {":80", "host:", "host:0", "host:65536", "host:http", "[::1", "a b"}) {
    EXPECT_THROW(RootAddress::parse(text), Error) << text;
  }
  EXPECT_EQ(RootAddress::parse("[::1]:7").port, 7);
  EXPECT_EQ(RootAddress::parse("::1").port, 0);
  EXPECT_EQ(RootAddress::parse("node-1:29500").name, "node-1");
  expect_all_passed(run_forked(1, [](int) {
    setenv("TUTTI_INTERFACE", "nonesuch", 1);
    tutti_unique_id id;
    EXPECT_ERROR(tutti_unique_id_create(&id), TUTTI_ERROR_INVALID_ARGUMENT, {"nonesuch", "lo"});
  }));
}

TEST(Strangers, WithTheWrongSecretAreToldAndTakeNobodysPlace) {
  const Pair pair;
  const Latch turned_away(1);
  expect_all_passed(run_forked(3, [&](int process) {
    tutti_comm_options options = pair.options(std::min(process, 1));
    if (process == 1) turned_away.wait();
    if (process < 2) return join_and_work(options);
    options.secret = "open barley";
    tutti_comm* comm = nullptr;
    EXPECT_ERROR(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_MISMATCH, {"TUTTI_SECRET"});
    turned_away.count_down();
  }));
}

TEST(Strangers, DisturbNeitherSetUpNorTheJob) {
  const Pair pair;
  const Latch listening(1);
  const Latch pestered(1);
  expect_all_passed(run_forked(2, [&](int rank) {
    tutti_comm_options options = pair.options(rank);
    std::function<void()> tell = [&] { listening.count_down(); };
    std::vector<StreamSocket> silent;
    if (rank == 0) {
      when_waiting(options, tell);
    } else {
      listening.wait();
      silent = pester(pair.address);
    }
    tutti_comm* comm = nullptr;
    ASSERT_OK(tutti_comm_init_with(&options, &comm));
    // Rank 1 has yet to be called for data, and that call must get past these.
    if (rank == 1) {
      silent = pester(network_sockets().listening.at(0));
      pestered.count_down();
    }
    pestered.wait();
    EXPECT_TRUE(gives_right_result(comm, {.count = 100'000}));
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

// A connection whose two ends the test holds.
std::pair<StreamSocket, StreamSocket> connected_pair() {
  std::array<int, 2> ends{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  return {StreamSocket({ends[0], "pair"}), StreamSocket({ends[1], "pair"})};
}

TEST(Handshake, ARecordedAnswerOpensNoSecondConnection) {
  const Credentials credentials(JobKey::random(), "secret");
  StreamListener listener = StreamListener::at(SocketAddress{IpAddress::loopback()});
  const SocketAddress address{IpAddress::loopback(), listener.port()};
  Acceptor acceptor;
  acceptor.add(std::move(listener), credentials);

  // The test relays between an honest caller and the acceptor, and keeps the answer.
  auto [callers_end, relay] = connected_pair();
  Connector connector(std::move(callers_end), credentials, {1, 0, 0});
  std::array<std::byte, sizeof(handshake::Answer)> answer{};
  for (const bool replay : {false, true}) {
    StreamSocket socket = StreamSocket::dial(address);
    std::array<std::byte, sizeof(handshake::Challenge)> challenge{};
    while (socket.receive(challenge) == 0) ASSERT_TRUE(acceptor.admit().empty());
    if (!replay) {
      relay.send(challenge);
      ASSERT_EQ(connector.advance(), Connector::State::pending);
      ASSERT_EQ(relay.receive(answer), answer.size());
    }
    socket.send(answer);
    size_t admitted = 0;
    while (acceptor.has_callers()) admitted += acceptor.admit().size();
    EXPECT_EQ(admitted, replay ? 0U : 1U);
  }
  EXPECT_EQ(acceptor.rejections(), 1U);

  // Nor does a listener pass by playing the caller's own proof back.
  relay.send(std::span(answer).last(sizeof(handshake::Proof)));
  EXPECT_EQ(connector.advance(), Connector::State::stranger);
}

// It knows the process's id and the communicator's, as a member of another communicator might.
TEST(Strangers, OpenNoFlowWithoutItsCommunicatorsSecret) {
  expect_all_passed(run_forked(1, [](int) {
    const auto peer_table_with = [session = JobKey::random()](int rank, const char* secret) {
      return PeerTable{.rank = rank,
                       .session = session,
                       .secret = secret,
                       .hosts = Hosts(std::vector{0, 1}),
                       .listen_on = IpAddress::loopback()};
    };
    Endpoint callee(std::make_shared<ConnectionManager>(), peer_table_with(0, "open sesame"));
    for (const bool knows : {false, true}) {
      PeerTable peer_table = peer_table_with(1, knows ? "open sesame" : "open barley");
      Endpoint caller(std::make_shared<ConnectionManager>(), peer_table);
      peer_table.addresses = {callee.address(), caller.address()};
      caller.open(peer_table, 0, 7, Connection::Kind::channels);
      std::optional<Endpoint::Arrival> answer;
      while (!(answer = caller.take_arrival())) sched_yield();
      EXPECT_EQ(answer->flow != nullptr, knows);
      EXPECT_EQ(callee.take_arrival().has_value(), knows);
    }
  }));
}

TEST(Frames, ThatAreOversizedOrOutOfBoundsCloseTheLinkAndTouchNothing) {
  constexpr uint64_t kWindow = 4096;
  for (const Frame& frame : std::initializer_list<Frame>{{kPut, UINT32_MAX, 0, 0, 1},
                                                         {kPut, 8, kWindow - 7},
                                                         {kPut, 8, UINT64_MAX - 3},
                                                         {kGet, 0, 0, UINT64_MAX},
                                                         {kGet, 0, kWindow, 1},
                                                         {kStore, 0, 4, 1},
                                                         {kSetBits, 0, kWindow, 1},
                                                         {kPut, 8, 0, 0, 77},
                                                         {kGet, 0, 0, 8, 77},
                                                         {kFetchAdd, 0, kWindow, 1},
                                                         {kDone}}) {
    auto [ours, theirs] = connected_pair();
    Bytes window(kWindow);
    OpenRegions regions{window, 0, 1};
    ChannelServer server(regions);
    server.link().attach(std::make_unique<SocketWire>(std::move(ours)));
    const std::string bytes = pack(frame) + std::string(8, 'x');
    theirs.send(std::as_bytes(std::span(bytes)));
    server.advance();
    EXPECT_TRUE(server.link().closed()) << frame.kind;
    EXPECT_EQ(window, Bytes(kWindow));
  }

  auto [ours, theirs] = connected_pair();
  BootstrapSocket line(std::make_unique<SocketWire>(std::move(ours)));
  theirs.send(Bytes(8, std::byte{0xff}));
  EXPECT_FALSE(line.receive());
  EXPECT_TRUE(line.ended());
}

}  // namespace
}  // namespace tutti::test
