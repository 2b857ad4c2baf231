#pragma once

#include <list>
#include <map>

#include "bootstrap/handshake.hpp"
#include "bootstrap/roster.hpp"

namespace tutti {

enum class Purpose : uint32_t {
  control,    ///< failures, departures and reports; always TCP
  channel,    ///< the caller's one-sided operations
  transfers,  ///< both ends' collectives; the lower rank calls
};

/// Makes a rank's connections, when they are first needed, and takes its peers' calls.
class Switchboard {
 public:
  struct Connection {
    int peer;
    Purpose purpose;
    bool dialled;
    std::optional<StreamSocket> socket;  ///< none if the peer listens no more
  };

  Switchboard(const Roster& roster, StreamListener listener);

  /// Keeps trying until the peer accepts or refuses.
  void dial(int peer, Purpose purpose) { calls_.push_back({peer, purpose}); }
  std::vector<Connection> advance();
  /// Returns by when to look again.
  Time watch(std::vector<pollfd>& lines);

  /// Why the peer was not reached at the last try; empty if it was.
  std::string trouble(int peer) const;

 private:
  struct Call {
    int peer;
    Purpose purpose;
    std::optional<Dial> dial = {};
    Time next_try = {};    // without a dial
    Deadline answer{0.0};  // with one
    std::chrono::seconds patience = Dial::kFirstPatience;
  };

  bool advance(Call& call);

  const Roster& roster_;
  Credentials credentials_;
  Door door_;
  std::list<Call> calls_;
  // They outlast an exception, since the peer would take a closed connection for our death.
  std::vector<Connection> made_;
  std::map<int, std::string> troubles_;
};

}  // namespace tutti
