// How each end of a connection proves that it knows the job's secret.
//
// The listener sends a challenge. The caller answers it, and sends one of its own, which the
// listener answers in turn. All three messages have a fixed length, and the listener looks at no
// field of the caller's until its answer has proved right. If either end has asked for encryption,
// which the proofs cover, TLS starts next. So OpenSSL parses nothing from a stranger.
#pragma once

#include <array>
#include <deque>
#include <set>
#include <vector>

#include "base/deadline.hpp"
#include "base/settings.hpp"
#include "base/tls_wire.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// What a caller says of itself. Its answer vouches for it.
struct Introduction {
  int32_t from;
  int32_t to;
  uint32_t purpose;
};

namespace handshake {

using Nonce = crypto::Block;
using Proof = crypto::Block;

struct Challenge {
  std::array<char, 8> mark;
  std::array<uint8_t, 16> job_tag;
  Nonce nonce;
  uint32_t encrypts;
};

struct Answer {
  Nonce nonce;
  Introduction introduction;
  uint32_t encrypts;
  Proof knows_job;  ///< made without the secret
  Proof proof;
};

}  // namespace handshake

struct Credentials {
  Credentials(const JobKey& job, std::string_view secret);

  handshake::Proof sign(std::string_view text) const { return crypto::sign(key, text); }
  bool has_signed(std::string_view text, const handshake::Proof& proof) const {
    return crypto::is_same(proof, sign(text));
  }

  JobKey job;
  std::array<uint8_t, 16> job_tag;  ///< public: it tells a caller whether this is its job's port
  crypto::Block key;
  bool admits_other_users = false;            ///< on a Unix socket, where the kernel tells the user
  Encryption encryption = Encryption::never;  ///< what this end asks for
};

/// A connection that has passed the handshake.
struct ProvedWire {
  std::unique_ptr<Wire> wire;
  handshake::Proof name;  ///< both ends have the same, and no other connection has it
  Introduction introduction;
  IpAddress local;
  IpAddress remote;
};

/// What both sides do with their socket.
class Handshake {
 public:
  int fd() const { return socket().fd(); }
  /// As StreamSocket's.
  int error() const { return socket().error(); }
  bool has_ended() const { return tls_ ? tls_->ended() : socket_.ended(); }
  /// Once it is through.
  ProvedWire take();

 protected:
  Handshake(StreamSocket socket, const Credentials& credentials)
      : socket_(std::move(socket)), credentials_(credentials) {}

  enum class Side : uint32_t { caller, listener };

  const StreamSocket& socket() const { return tls_ ? tls_->socket() : socket_; }
  bool may_talk() const { return credentials_.admits_other_users || !socket_.is_other_user(); }
  bool wants_encryption() const;
  std::string transcript() const;
  handshake::Proof prove(Side side) const;
  handshake::Proof prove_job() const;
  bool send_whole(const auto& message);
  bool receive_whole(auto& message);
  /// Once both have proved the secret. Says whether the connection is ready.
  bool secure(TlsWire::Role role);

  StreamSocket socket_;
  Credentials credentials_;
  handshake::Challenge challenge_{};
  handshake::Answer answer_{};

 private:
  std::unique_ptr<TlsWire> tls_;
  size_t received_ = 0;
};

/// The caller's side.
class Connector : public Handshake {
 public:
  enum class State {
    pending,
    accepted,
    unanswered,  ///< no connection, or one that ended; error() may say why
    stranger,    ///< another job's port, or another program's
    rejected,    ///< this job's, but it has another secret
  };

  /// When to give up a silent call and make another. Double it each time: the call may only be far
  /// back in the listener's queue.
  static constexpr std::chrono::seconds kFirstPatience{5};

  Connector(StreamSocket socket, const Credentials& credentials, const Introduction& introduction)
      : Handshake(std::move(socket), credentials) {
    answer_.introduction = introduction;
  }

  /// Call it until it is not pending, whenever the socket can be read.
  State advance();

 private:
  enum class Awaits : uint8_t { challenge, proof, tls };

  Awaits awaits_ = Awaits::challenge;
  handshake::Proof proof_{};
};

/// The listener's side. It lets in those who know the secret, and drops all others.
class Acceptor {
 public:
  /// The most callers that may be part-way through, and so the most descriptors that strangers
  /// hold.
  static constexpr size_t kMostCallers = 128;

  Acceptor();
  Acceptor(const Acceptor&) = delete;
  ~Acceptor();

  void add(StreamListener listener, const Credentials& credentials) {
    listeners_.emplace_back(std::move(listener), credentials);
  }
  /// Challenges a caller that is connected already.
  void greet(StreamSocket socket, const Credentials& credentials);
  void watch(std::vector<pollfd>& fds) const;
  /// It needs a look now and then, even if nothing that it watches stirs.
  bool has_callers() const { return !callers_.empty() || !proved_.empty(); }
  std::vector<ProvedWire> admit();
  /// How many answers were wrong.
  size_t rejections() const { return rejections_; }
  /// The ranks in whose name a caller knew the job, but not its secret, since this was last asked.
  std::set<int> take_rejected_ranks() { return std::exchange(rejected_ranks_, {}); }

 private:
  class Caller;
  using Callers = std::deque<std::unique_ptr<Caller>>;  // oldest first

  bool has_room() const;
  bool oldest_may_be_dropped() const;
  void greet(const StreamListener& listener, const Credentials& credentials);
  void hear_answer(std::unique_ptr<Caller>& caller);

  std::vector<std::pair<StreamListener, Credentials>> listeners_;
  Callers callers_;
  Callers proved_;  // they are setting TLS up, and no flood of strangers pushes them out
  size_t rejections_ = 0;
  std::set<int> rejected_ranks_;
};

}  // namespace tutti
