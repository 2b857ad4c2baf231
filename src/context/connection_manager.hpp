#pragma once

#include <list>
#include <map>

#include "bootstrap/peer_table.hpp"
#include "context/connection.hpp"

namespace tutti {

class Endpoint;

/// A process's listener, its connections to other hosts, and the one thread that serves them for
/// all of its communicators.
///
/// A peer is a process, which a random id tells from all others and from its own successors. Its
/// connections are made when a communicator first needs them, and closed when none does. They prove
/// only that id, so each flow proves its communicator's secret when it is opened.
class ConnectionManager {
 public:
  /// How often every endpoint's client is asked for its periodic messages.
  static constexpr std::chrono::milliseconds kBeat{500};

  ConnectionManager();
  ConnectionManager(const ConnectionManager&) = delete;
  ~ConnectionManager();

 private:
  friend class Endpoint;

  /// A connection that this process makes, from the first try until it is closed.
  struct Outgoing {
    PeerAddress peer;
    IpAddress from;
    Encryption encryption;
    Connection::Kind kind;
    std::shared_ptr<Connection> connection = {};  // null until the handshake is through
    bool refused = false;                         // the peer listens no more
    std::optional<Connector> connector = {};
    Time next_try = {};
    Deadline answer{0.0};
    std::chrono::seconds patience = Connector::kFirstPatience;
    std::string trouble = "no answer";
  };

  /// A flow that an endpoint has asked for, until the peer has answered.
  struct Opening {
    Endpoint* endpoint;
    PeerAddress peer;
    IpAddress from;
    Connection::Kind kind;
    Introduction introduction;
    std::string trouble = "no answer";
    // These are set once the peer has been asked.
    std::unique_ptr<Wire> flow = {};
    std::shared_ptr<Connection> control = {};
    FlowNotice request = {};
  };

  struct Polled {
    std::shared_ptr<Connection> connection;
    size_t fd_entry;
  };

  void run();
  void rouse();
  void serve_clients();
  void beat();
  void fail_clients(const Error& error);

  // These need `mutex_`.
  uint16_t listen(const IpAddress& address);
  Time watch();
  void advance(bool after_fault);
  void read_control();
  void read_notices(const std::shared_ptr<Connection>& control);
  void answer(const FlowNotice& request, const std::shared_ptr<Connection>& control);
  void take_answer(const FlowNotice& answer, const Connection& control);
  void admit();
  void dial(Outgoing& outgoing);
  bool advance(Opening& opening);
  Outgoing& outgoing_for(const Opening& opening, Connection::Kind kind);
  std::shared_ptr<Connection> add(ProvedWire proved, Connection::Kind kind, bool is_outgoing);
  void close_unused();

  const JobKey id_ = JobKey::random();
  Descriptor alarm_;
  std::atomic<bool> roused_{false};

  // The thread holds this while it calls clients, who may then take `mutex_`. Changing the list of
  // endpoints takes both.
  std::mutex clients_mutex_;
  std::vector<Endpoint*> endpoints_;

  std::mutex mutex_;
  Acceptor acceptor_;
  std::vector<SocketAddress> listening_;
  std::map<ConnectionId, std::shared_ptr<Connection>> connections_;
  std::list<Outgoing> outgoing_;
  std::list<Opening> openings_;
  bool has_news_ = false;  // of openings or listeners, since the thread last looked
  bool stopping_ = false;

  // The thread's own.
  std::vector<pollfd> fds_;
  size_t set_up_fds_ = 0;  // those come first, after the alarm's
  std::vector<Polled> polled_;
  Time next_beat_ = now() + kBeat;
  Time clients_due_ = Time::max();
  std::thread thread_;
};

/// One rank of one communicator, as its peers reach it through this process's ConnectionManager.
/// Any thread may call.
class Endpoint {
 public:
  /// The network thread calls it. It must not throw, nor wait for a peer.
  class Client {
   public:
    /// There may be arrivals to take, or flows that can go on. It returns when to call it again,
    /// even if nothing happens.
    virtual Time serve() = 0;
    /// What all clients send here goes out together.
    virtual void beat() = 0;
    /// The process is out of descriptors or memory, so a connection that it needs may never come.
    virtual void fail_here(const Error& error) = 0;

   protected:
    ~Client() = default;
  };

  struct Arrival {
    int peer;
    uint32_t purpose;
    bool dialled;                ///< this end asked for it
    std::unique_ptr<Wire> flow;  ///< null if the peer is in the communicator no more
  };

  /// From now on the peers' flows are accepted. They wait until there is a client.
  Endpoint(std::shared_ptr<ConnectionManager> manager, const PeerTable& peer_table);
  Endpoint(const Endpoint&) = delete;
  /// All of its flows must have been destroyed.
  ~Endpoint();

  const PeerAddress& address() const { return address_; }
  /// Null stops the calls, and waits for one that is under way.
  void set_client(Client* client);

  /// Keeps trying until the peer accepts or refuses. Either way there is then an arrival.
  void open(const PeerTable& peer_table, int peer, uint32_t purpose, Connection::Kind kind);
  std::optional<Arrival> take_arrival();
  /// Why the last flow to the peer has not been opened; empty if it has.
  std::string trouble(int peer) const;

  /// Has the client served soon. It takes no lock.
  void schedule();

 private:
  friend class ConnectionManager;

  const std::shared_ptr<ConnectionManager> manager_;
  const Credentials credentials_;
  const Encryption encryption_;
  const int rank_;
  const int size_;
  PeerAddress address_;
  Client* client_ = nullptr;
  std::atomic<bool> scheduled_{false};
  Time due_ = Time::max();  // the network thread's
  // These are under the manager's `mutex_`.
  std::list<Arrival> arrivals_;
  std::map<int, std::string> refusals_;
  std::optional<Error> fault_;
};

}  // namespace tutti
