// How each end of a connection proves that it knows the job's secret.
//
// The listener sends a challenge. The caller answers it, and sends one of its own, which the
// listener answers in turn. All three messages have a fixed length, and the listener looks at no
// field of the caller's until its answer has proved right.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "base/deadline.hpp"
#include "base/stream_socket.hpp"
#include "bootstrap/job_key.hpp"

namespace tutti {

/// What a caller says of itself. Its answer vouches for it.
struct Introduction {
  int32_t from;
  int32_t to;
  uint32_t purpose;
};

namespace handshake {

using Nonce = std::array<uint8_t, 24>;
using Proof = std::array<uint8_t, 32>;

struct Challenge {
  std::array<char, 8> mark;
  std::array<uint8_t, 16> job_tag;
  Nonce nonce;
};

struct Answer {
  Nonce nonce;
  Introduction introduction;
  Proof proof;
};

}  // namespace handshake

struct Credentials {
  Credentials(const JobKey& job, std::string_view secret);

  handshake::Proof sign(std::string_view text) const;
  bool has_signed(std::string_view text, const handshake::Proof& proof) const;

  std::array<uint8_t, 16> job_tag;  ///< public: it tells a caller whether this is its job's port
  std::array<uint8_t, 32> key;
  bool admits_other_users = false;  ///< on a Unix socket, where the kernel tells the user
};

/// The caller's side.
class Connector {
 public:
  enum class State {
    pending,
    accepted,
    unanswered,  ///< no connection, or one that ended; the socket's error may say why
    stranger,    ///< another job's port, or another program's
    rejected,    ///< this job's, but it has another secret
  };

  /// When to give up a silent call and make another. Double it each time: the call may only be far
  /// back in the listener's queue.
  static constexpr std::chrono::seconds kFirstPatience{5};

  Connector(StreamSocket socket, const Credentials& credentials, const Introduction& introduction)
      : socket_(std::move(socket)), credentials_(credentials), introduction_(introduction) {}

  /// Call it until it is not pending, whenever the socket can be read.
  State advance();
  StreamSocket& socket() { return socket_; }
  /// The listener's, once it has accepted.
  const handshake::Proof& proof() const { return proof_; }

 private:
  StreamSocket socket_;
  Credentials credentials_;
  Introduction introduction_;
  handshake::Challenge challenge_{};
  handshake::Answer answer_{};
  handshake::Proof proof_{};
  size_t received_ = 0;
  bool answered_ = false;
};

/// The listener's side. It lets in those who know the secret, and drops all others.
class Acceptor {
 public:
  /// The most callers that may be part-way through, and so the most descriptors that strangers
  /// hold.
  static constexpr size_t kMostCallers = 128;

  struct Arrival {
    StreamSocket socket;
    Introduction introduction;
    handshake::Proof proof;  ///< as the caller has it
  };

  /// Calls for another rank than `rank` are dropped.
  Acceptor(const Credentials& credentials, int rank) : credentials_(credentials), rank_(rank) {}

  void add(StreamListener listener) { listeners_.push_back(std::move(listener)); }
  /// Challenges a caller that is connected already.
  void greet(StreamSocket socket);
  void watch(std::vector<pollfd>& fds) const;
  /// It needs a look now and then, even if nothing that it watches stirs.
  bool has_callers() const { return !callers_.empty(); }
  std::vector<Arrival> admit();
  /// How many answers were wrong.
  size_t rejections() const { return rejections_; }

 private:
  struct Caller {
    StreamSocket socket;
    Time since;
    Deadline deadline;
    handshake::Challenge challenge;
    handshake::Answer answer;
    size_t received;
  };

  bool has_room() const;
  void greet(const StreamListener& listener);
  /// Says whether it is done with the caller.
  bool hear(Caller& caller, std::vector<Arrival>& arrivals);

  Credentials credentials_;
  int rank_;
  std::vector<StreamListener> listeners_;
  std::deque<Caller> callers_;  // oldest first
  size_t rejections_ = 0;
};

}  // namespace tutti
