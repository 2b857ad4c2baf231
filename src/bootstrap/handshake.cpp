#include "bootstrap/handshake.hpp"

#include <sodium.h>

#include <cstring>

#include "base/error.hpp"

namespace tutti {
namespace {

using namespace handshake;

static_assert(sizeof(Proof) == crypto_auth_BYTES &&
              sizeof(Credentials::key) == crypto_auth_KEYBYTES);

constexpr std::array<char, 8> kMark{'t', 'u', 't', 't', 'i', '\0', '\0', '\1'};

// A caller has this long to answer, or the shorter time if others are waiting for its place.
constexpr std::chrono::seconds kAnswerWithin{10};
constexpr std::chrono::milliseconds kAnswerWhenFull{100};

constexpr Proof kRejection{};

enum class Side : uint32_t { caller, listener };

// The side is part of it, so that neither proof can be played back as the other.
Proof prove(const Credentials& credentials, Side side, const Challenge& challenge,
            const Answer& answer) {
  struct Claim {
    Side side;
    Nonce listeners;
    Nonce callers;
    Introduction introduction;
  } const claim{side, challenge.nonce, answer.nonce, answer.introduction};
  static_assert(std::has_unique_object_representations_v<Claim>);
  return credentials.sign({reinterpret_cast<const char*>(&claim), sizeof claim});
}

bool is_same(const Proof& a, const Proof& b) { return crypto_verify_32(a.data(), b.data()) == 0; }

bool may_talk(const Credentials& credentials, const StreamSocket& socket) {
  return credentials.admits_other_users || !socket.is_other_user();
}

Nonce new_nonce() {
  Nonce nonce;
  randombytes_buf(nonce.data(), nonce.size());
  return nonce;
}

// A new connection's buffer takes so few bytes whole, or the connection is no good.
bool send_whole(StreamSocket& socket, const auto& message) {
  return socket.send(std::as_bytes(std::span(&message, 1))) == sizeof message;
}

bool receive_whole(StreamSocket& socket, auto& message, size_t& received) {
  received += socket.receive(std::as_writable_bytes(std::span(&message, 1)).subspan(received));
  return received == sizeof message;
}

template <size_t N>
std::array<uint8_t, N> hash(const JobKey& job, std::string_view text) {
  std::array<uint8_t, N> digest;
  crypto_generichash(digest.data(), N, reinterpret_cast<const uint8_t*>(text.data()), text.size(),
                     reinterpret_cast<const uint8_t*>(job.words.data()), sizeof job.words);
  return digest;
}

}  // namespace

Credentials::Credentials(const JobKey& job, std::string_view secret) {
  if (sodium_init() < 0) fail(TUTTI_ERROR_SYSTEM, "libsodium cannot start.");
  job_tag = hash<sizeof job_tag>(job, "tag");
  key = hash<sizeof key>(job, fmt::format("key {}", secret));
}

Proof Credentials::sign(std::string_view text) const {
  Proof proof;
  crypto_auth(proof.data(), reinterpret_cast<const uint8_t*>(text.data()), text.size(), key.data());
  return proof;
}

bool Credentials::has_signed(std::string_view text, const Proof& proof) const {
  return is_same(proof, sign(text));
}

Connector::State Connector::advance() {
  if (!answered_) {
    if (!receive_whole(socket_, challenge_, received_)) {
      return socket_.ended() ? State::unanswered : State::pending;
    }
    if (challenge_.mark != kMark || challenge_.job_tag != credentials_.job_tag ||
        !may_talk(credentials_, socket_)) {
      return State::stranger;
    }
    answer_ = {new_nonce(), introduction_, {}};
    answer_.proof = prove(credentials_, Side::caller, challenge_, answer_);
    if (!send_whole(socket_, answer_)) return State::unanswered;
    answered_ = true;
    received_ = 0;
  }
  if (!receive_whole(socket_, proof_, received_)) {
    return socket_.ended() ? State::unanswered : State::pending;
  }
  if (proof_ == kRejection) return State::rejected;
  return is_same(proof_, prove(credentials_, Side::listener, challenge_, answer_))
             ? State::accepted
             : State::stranger;
}

bool Acceptor::has_room() const {
  return callers_.size() < kMostCallers || now() - callers_.front().since >= kAnswerWhenFull;
}

void Acceptor::watch(std::vector<pollfd>& fds) const {
  for (const Caller& caller : callers_) fds.push_back({caller.socket.fd(), POLLIN});
  if (!has_room()) return;
  for (const StreamListener& listener : listeners_) fds.push_back({listener.fd(), POLLIN});
}

void Acceptor::greet(const StreamListener& listener) {
  // Bounded, so that a flood of callers does not keep us from those who are in.
  for (size_t greeted = 0; greeted < kMostCallers && has_room(); ++greeted) {
    std::optional<StreamSocket> socket;
    try {
      socket = listener.accept();
    } catch (const Error&) {
      if (callers_.empty()) throw;
      // Strangers may be what has used up the descriptors.
      if (now() - callers_.front().since >= kAnswerWhenFull) callers_.pop_front();
    }
    if (!socket) return;
    greet(std::move(*socket));
  }
}

void Acceptor::greet(StreamSocket socket) {
  const Challenge challenge{kMark, credentials_.job_tag, new_nonce()};
  if (!may_talk(credentials_, socket) || !send_whole(socket, challenge)) return;
  if (callers_.size() == kMostCallers) callers_.pop_front();
  callers_.push_back({std::move(socket), now(), Deadline(kAnswerWithin), challenge});
}

bool Acceptor::hear(Caller& caller, std::vector<Arrival>& arrivals) {
  const Answer& answer = caller.answer;
  if (!receive_whole(caller.socket, caller.answer, caller.received)) {
    return caller.socket.ended() || caller.deadline.has_passed();
  }
  if (!is_same(answer.proof, prove(credentials_, Side::caller, caller.challenge, answer))) {
    ++rejections_;
    send_whole(caller.socket, kRejection);
  } else if (answer.introduction.to == rank_) {
    const Proof proof = prove(credentials_, Side::listener, caller.challenge, answer);
    if (send_whole(caller.socket, proof)) {
      arrivals.push_back({std::move(caller.socket), answer.introduction, proof});
    }
  }
  return true;
}

std::vector<Acceptor::Arrival> Acceptor::admit() {
  std::vector<Arrival> arrivals;
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    caller = hear(*caller, arrivals) ? callers_.erase(caller) : caller + 1;
  }
  // Greeting may throw, and a caller who has been let in would take a closed line for our death.
  if (!arrivals.empty()) return arrivals;
  for (const StreamListener& listener : listeners_) greet(listener);
  return arrivals;
}

}  // namespace tutti
