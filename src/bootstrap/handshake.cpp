#include "bootstrap/handshake.hpp"

#include "base/packing.hpp"
#include "base/socket_wire.hpp"

namespace tutti {
namespace {

using namespace handshake;

constexpr std::array<char, 8> kMark{'t', 'u', 't', 't', 'i', '\0', '\0', '\2'};

// A caller has this long to answer, or the shorter time if others are waiting for its place.
constexpr std::chrono::seconds kAnswerWithin{10};
constexpr std::chrono::milliseconds kAnswerWhenFull{100};

constexpr Proof kRejection{};

}  // namespace

Credentials::Credentials(const JobKey& job_key, std::string_view secret)
    : job(job_key), key(crypto::derive_key(pack(job).append(secret), pack(kMark), "handshake")) {
  const crypto::Block tag = crypto::hash("tag" + pack(job));
  std::copy_n(tag.begin(), job_tag.size(), job_tag.begin());
}

// Both sides

bool Handshake::wants_encryption() const {
  if (credentials_.encryption == Encryption::never || socket_.local_address().is_any()) {
    return false;
  }
  return credentials_.encryption == Encryption::always ||
         crosses_machines(socket_.local_address(), socket_.remote_address());
}

std::string Handshake::transcript() const {
  return pack(challenge_) + pack(answer_.nonce) + pack(answer_.introduction) +
         pack(answer_.encrypts);
}

// The side is part of it, so that neither proof can be played back as the other.
Proof Handshake::prove(Side side) const {
  return credentials_.sign(pack(side) + transcript() + pack(answer_.knows_job));
}

Proof Handshake::prove_job() const {
  return crypto::sign(crypto::hash("job" + pack(credentials_.job)), transcript());
}

// A new connection's buffer takes so few bytes whole, or the connection is no good.
bool Handshake::send_whole(const auto& message) {
  return socket_.send(std::as_bytes(std::span(&message, 1))) == sizeof message;
}

bool Handshake::receive_whole(auto& message) {
  received_ += socket_.receive(std::as_writable_bytes(std::span(&message, 1)).subspan(received_));
  if (received_ != sizeof message) return false;
  received_ = 0;
  return true;
}

bool Handshake::secure(TlsWire::Role role) {
  if (challenge_.encrypts == 0 && answer_.encrypts == 0) return true;
  if (!tls_) {
    const crypto::Block key =
        crypto::derive_key(crypto::text_of(credentials_.key), transcript(), "tls");
    tls_ = std::make_unique<TlsWire>(std::move(socket_), key, role);
  }
  return tls_->shake_hands();
}

ProvedWire Handshake::take() {
  ProvedWire proved{nullptr, tls_ ? tls_->session_name() : prove(Side::listener),
                    answer_.introduction, socket().local_address(), socket().remote_address()};
  if (tls_) {
    proved.wire = std::move(tls_);
  } else {
    proved.wire = std::make_unique<SocketWire>(std::move(socket_));
  }
  return proved;
}

// The caller

Connector::State Connector::advance() {
  const auto not_yet = [&] { return has_ended() ? State::unanswered : State::pending; };
  if (awaits_ == Awaits::challenge) {
    if (!receive_whole(challenge_)) return not_yet();
    if (challenge_.mark != kMark || challenge_.job_tag != credentials_.job_tag || !may_talk()) {
      return State::stranger;
    }
    answer_.nonce = crypto::random();
    answer_.encrypts = wants_encryption() ? 1 : 0;
    answer_.knows_job = prove_job();
    answer_.proof = prove(Side::caller);
    if (!send_whole(answer_)) return State::unanswered;
    awaits_ = Awaits::proof;
  }
  if (awaits_ == Awaits::proof) {
    if (!receive_whole(proof_)) return not_yet();
    if (proof_ == kRejection) return State::rejected;
    if (!crypto::is_same(proof_, prove(Side::listener))) return State::stranger;
    awaits_ = Awaits::tls;
  }
  // The listener is TLS's client, so it is through first, and knows us before we rely on that.
  return secure(TlsWire::Role::server) ? State::accepted : not_yet();
}

// The listener

class Acceptor::Caller : public Handshake {
 public:
  enum class Verdict : uint8_t { pending, gone, stranger, lacks_secret, proved };

  Caller(StreamSocket socket, const Credentials& credentials)
      : Handshake(std::move(socket), credentials) {}

  Time since() const { return since_; }
  int claimed_rank() const { return answer_.introduction.from; }
  bool is_hopeless() { return has_ended() || deadline_.has_passed(); }

  bool challenge() {
    challenge_ = {kMark, credentials_.job_tag, crypto::random(), wants_encryption() ? 1U : 0U};
    return may_talk() && send_whole(challenge_);
  }

  Verdict hear_answer() {
    if (!receive_whole(answer_)) return is_hopeless() ? Verdict::gone : Verdict::pending;
    if (crypto::is_same(answer_.proof, prove(Side::caller))) {
      deadline_ = Deadline(kAnswerWithin);
      return send_whole(prove(Side::listener)) ? Verdict::proved : Verdict::gone;
    }
    send_whole(kRejection);
    return crypto::is_same(answer_.knows_job, prove_job()) ? Verdict::lacks_secret
                                                           : Verdict::stranger;
  }

  bool is_ready() { return secure(TlsWire::Role::client); }

 private:
  Time since_ = now();
  Deadline deadline_{kAnswerWithin};
};

Acceptor::Acceptor() = default;
Acceptor::~Acceptor() = default;

bool Acceptor::oldest_may_be_dropped() const {
  return now() - callers_.front()->since() >= kAnswerWhenFull;
}

bool Acceptor::has_room() const {
  return callers_.size() < kMostCallers || oldest_may_be_dropped();
}

void Acceptor::watch(std::vector<pollfd>& fds) const {
  for (const Callers* list : {&callers_, &proved_}) {
    for (const auto& caller : *list) fds.push_back({caller->fd(), POLLIN});
  }
  if (!has_room()) return;
  for (const auto& [listener, credentials] : listeners_) fds.push_back({listener.fd(), POLLIN});
}

void Acceptor::greet(const StreamListener& listener, const Credentials& credentials) {
  // Bounded, so that a flood of callers does not keep us from those who are in.
  for (size_t greeted = 0; greeted < kMostCallers && has_room(); ++greeted) {
    std::optional<StreamSocket> socket;
    try {
      socket = listener.accept();
    } catch (const Error&) {
      if (callers_.empty()) throw;
      // Strangers may be what has used up the descriptors.
      if (oldest_may_be_dropped()) callers_.pop_front();
    }
    if (!socket) return;
    greet(std::move(*socket), credentials);
  }
}

void Acceptor::greet(StreamSocket socket, const Credentials& credentials) {
  auto caller = std::make_unique<Caller>(std::move(socket), credentials);
  if (!caller->challenge()) return;
  if (callers_.size() == kMostCallers) callers_.pop_front();
  callers_.push_back(std::move(caller));
}

// Empties `caller` once it has answered or gone.
void Acceptor::hear_answer(std::unique_ptr<Caller>& caller) {
  using Verdict = Caller::Verdict;
  const Verdict verdict = caller->hear_answer();
  if (verdict == Verdict::pending) return;
  std::unique_ptr<Caller> heard = std::move(caller);
  if (verdict == Verdict::stranger || verdict == Verdict::lacks_secret) ++rejections_;
  if (verdict == Verdict::lacks_secret && rejected_ranks_.size() < kMaxRanks) {
    rejected_ranks_.insert(heard->claimed_rank());
  }
  if (verdict == Verdict::proved) proved_.push_back(std::move(heard));
}

std::vector<ProvedWire> Acceptor::admit() {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    try {
      hear_answer(*caller);
    } catch (...) {
      callers_.erase(caller);
      throw;
    }
    caller = *caller ? caller + 1 : callers_.erase(caller);
  }
  std::vector<ProvedWire> arrivals;
  arrivals.reserve(proved_.size());
  for (auto caller = proved_.begin(); caller != proved_.end();) {
    const bool is_ready = (*caller)->is_ready();
    if (is_ready) arrivals.push_back((*caller)->take());
    caller = is_ready || (*caller)->is_hopeless() ? proved_.erase(caller) : caller + 1;
  }
  // Greeting may throw, and a caller who has been let in would take a closed line for our death.
  if (!arrivals.empty()) return arrivals;
  for (const auto& [listener, credentials] : listeners_) greet(listener, credentials);
  return arrivals;
}

}  // namespace tutti
