// What is said on a new connection. Each is a pair of sockets within this process.

#include <sys/socket.h>
#include <unistd.h>

#include "base/packing.hpp"
#include "base/socket_wire.hpp"
#include "base/types.hpp"
#include "bootstrap/admission.hpp"
#include "bootstrap/bootstrap_socket.hpp"
#include "bootstrap/handshake.hpp"
#include "bootstrap/pmi_store.hpp"
#include "fuzz/targets.hpp"

namespace tutti::fuzz {
namespace {

struct SocketPair {
  SocketPair() {
    std::array fds = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds.data());
    theirs = StreamSocket({fds[0], "make a pair of sockets"});
    ours = StreamSocket({fds[1], "make a pair of sockets"});
  }

  void say(std::string_view bytes) { ours.send(std::as_bytes(std::span(bytes))); }
  std::string hear(size_t most) {
    std::string bytes(most, '\0');
    bytes.resize(ours.receive(std::as_writable_bytes(std::span(bytes))));
    return bytes;
  }

  StreamSocket theirs;  // for the product
  StreamSocket ours;
};

// Stands between a caller and a listener, and damages what passes.
class Meddler {
 public:
  /// The input counts the bytes before the cut in `unit`s.
  Meddler(std::string_view input, size_t unit)
      : piece_(take_byte(input) + 1U),
        cut_at_(take_byte(input) * unit),
        clears_(take_byte(input) % 2 != 0),
        mask_(input) {}

  /// So many of the first bytes have arrived as they were sent.
  size_t intact() const { return std::min(passed_, first_damage_); }

  bool pass(SocketPair& from, SocketPair& to) {
    std::string bytes = from.hear(piece_).substr(0, cut_at_ - passed_);
    for (char& byte : bytes) {
      const uint8_t mask = take_byte(mask_);
      const auto damaged = static_cast<char>(clears_ ? byte & ~mask : byte ^ mask);
      if (std::exchange(byte, damaged) != damaged) first_damage_ = std::min(first_damage_, passed_);
      ++passed_;
    }
    to.say(bytes);
    return !bytes.empty();
  }

 private:
  size_t piece_;
  size_t cut_at_;
  bool clears_;  // else the mask flips bits
  std::string_view mask_;
  size_t passed_ = 0;
  size_t first_damage_ = SIZE_MAX;
};

// MPICH's launcher answers in lines of words.
bool launcher_line(std::string_view input) {
  static SocketPair launcher;
  [[maybe_unused]] static const int once =
      setenv("PMI_FD", std::to_string(launcher.theirs.fd()).c_str(), 1);
  const std::string line =
      std::string(input.substr(0, std::min(input.find('\n'), 2 * kKiB))) + '\n';
  launcher.say(line);
  struct Unknown : std::exception {};
  std::optional<std::string> text;
  try {
    text = consult_hydra({"key", std::nullopt, [] { throw Unknown(); }}, getpid());
  } catch (const Unknown&) {
    text.reset();
  }
  require(launcher.hear(kKiB) == "cmd=lookup_name service=key\n", "one question is asked");
  require(!text || (line.find(" port=" + *text) != std::string::npos &&
                    text->find_first_of(" \n") == std::string::npos),
          "the answer is one word of the line");
  return text.has_value();
}

}  // namespace

bool handshake_bytes(std::string_view input) {
  using namespace handshake;
  static const Credentials credentials(JobKey::from_name("job"), "secret");
  constexpr Introduction kCaller{3, 0, 1};
  Meddler meddler(input, 1);
  SocketPair listeners;
  SocketPair callers;
  Acceptor acceptor;
  acceptor.greet(std::move(listeners.theirs), credentials);
  Connector connector(std::move(callers.theirs), credentials, kCaller);

  Connector::State state = Connector::State::pending;
  std::vector<ProvedWire> arrivals;
  const auto look = [&] {
    if (state == Connector::State::pending) state = connector.advance();
    for (ProvedWire& arrival : acceptor.admit()) arrivals.push_back(std::move(arrival));
  };
  while (meddler.pass(listeners, callers) || meddler.pass(callers, listeners)) look();
  listeners.ours = {};
  callers.ours = {};
  look();

  require(state != Connector::State::pending && !acceptor.has_callers(),
          "both ends let go of a dead line");
  const size_t until_answered = sizeof(Challenge) + sizeof(Answer);
  require(arrivals.size() == (meddler.intact() >= until_answered ? 1 : 0),
          "a caller gets in if its answer arrives intact, and only then");
  require(arrivals.empty() || pack(arrivals[0].introduction) == pack(kCaller),
          "a caller is who it said");
  require(
      (state == Connector::State::accepted) == (meddler.intact() == until_answered + sizeof(Proof)),
      "a listener is believed if its proof arrives intact, and only then");
  return state == Connector::State::accepted;
}

bool tls_records(std::string_view input) {
  Meddler meddler(input, 16);
  SocketPair clients;
  SocketPair servers;
  TlsWire client(std::move(clients.theirs), {}, TlsWire::Role::client);
  TlsWire server(std::move(servers.theirs), {}, TlsWire::Role::server);
  bool client_is_through = false;
  bool server_is_through = false;
  do {
    client_is_through = client_is_through || client.shake_hands();
    server_is_through = server_is_through || server.shake_hands();
  } while (meddler.pass(clients, servers) || meddler.pass(servers, clients));
  if (!client_is_through || !server_is_through) return false;

  std::string sent = "what the client says, in two records";
  for (const size_t half : {0, 1}) {
    client.send(std::array{iovec{&sent[half * sent.size() / 2], sent.size() / 2}});
  }
  std::string received;
  for (std::array<char, 7> piece{}; meddler.pass(clients, servers);) {
    while (const size_t bytes = server.receive(std::array{iovec{piece.data(), piece.size()}})) {
      received.append(piece.data(), bytes);
    }
  }
  require(sent.starts_with(received), "nothing arrives that was not sent");
  return received == sent;
}

// The first byte chooses the message.
bool admission_message(std::string_view input) {
  constexpr Admission::Party kParty{{}, 1, 3};
  if (take_byte(input) % 2 == 0) {
    const auto request = Admission::Request::decode(input);
    require(!request || (request->party.rank >= 0 && request->party.rank < request->party.size &&
                         pack(*request) == input),
            "a caller has a place in its party");
    return request.has_value();
  }
  const auto place = Admission::Place::decode(input, kParty);
  require(!place || (place->first >= 0 && int64_t{place->first} + kParty.size <= place->size &&
                     place->size <= kMaxRanks),
          "all ranks of a party get numbers that exist");
  return place.has_value();
}

// The first byte is how many arrive at once. With 0, the rest is a launcher's line instead.
bool setup_line(std::string_view input) {
  constexpr int kRanks = 4;
  const size_t piece = take_byte(input);
  if (piece == 0) return launcher_line(input);
  SocketPair pair;
  BootstrapSocket line(std::make_unique<SocketWire>(std::move(pair.theirs)));
  std::string echoed;
  for (size_t at = 0; at < input.size() && !line.ended(); at += piece) {
    pair.say(input.substr(at, piece));
    while (const std::optional<BootstrapSocket::Message> message = line.receive()) {
      line.send(message->kind, message->body, 0);
      echoed += pair.hear(2 * sizeof(uint32_t) + message->body.size());
      const std::optional<Error> error = unpack_error(message->body, kRanks);
      if (!error) continue;
      require(error->status() > TUTTI_OK && error->culprit() >= -1 && error->culprit() < kRanks,
              "a failure is one, and its culprit exists");
      const std::optional<Error> again = unpack_error(pack(*error), kRanks);
      require(again && pack(*again) == pack(*error), "a failure is read back");
    }
  }

  std::string_view rest = input;
  std::optional<std::array<uint32_t, 2>> head;
  size_t whole = 0;
  while ((head = unpack<std::array<uint32_t, 2>>(rest)) && (*head)[1] <= rest.size()) {
    rest.remove_prefix((*head)[1]);
    whole = input.size() - rest.size();
  }
  require(echoed == input.substr(0, whole), "whole messages come back whole");
  require(line.ended() == (head && (*head)[1] > BootstrapSocket::kMostBytes),
          "only a long one ends the line");
  return !line.ended();
}

}  // namespace tutti::fuzz
