#include "context/connection_manager.hpp"

#include <sys/eventfd.h>

#include <system_error>

#include "base/packing.hpp"
#include "base/thread.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kRedialAfter{50};

// It covers both connections, so it is of no use on any other. Nor can a member of another
// communicator, who knows a process's id, stand in the middle of an encrypted one.
std::string text_to_prove(FlowNotice notice, const Connection& control) {
  notice.proof = {};
  return pack(notice) + pack(control.id().name);
}

FlowNotice with_proof(FlowNotice notice, const Credentials& credentials,
                      const Connection& control) {
  notice.proof = credentials.sign(text_to_prove(notice, control));
  return notice;
}

bool is_proved(const FlowNotice& notice, const Credentials& credentials,
               const Connection& control) {
  return credentials.has_signed(text_to_prove(notice, control), notice.proof);
}

}  // namespace

ConnectionManager::ConnectionManager()
    : alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event counter"),
      thread_(start_background_thread("tutti-network", [this] { run(); })) {}

ConnectionManager::~ConnectionManager() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  eventfd_write(alarm_.get(), 1);
  thread_.join();
}

uint16_t ConnectionManager::listen(const IpAddress& address) {
  const auto known = std::ranges::find(listening_, address, &SocketAddress::ip);
  if (known != listening_.end()) return known->port;
  StreamListener listener = StreamListener::at(SocketAddress{address});
  if (!listener) fail(TUTTI_ERROR_RESOURCES, "this host has no free port to listen on.");
  const SocketAddress own{address, listener.port()};
  acceptor_.add(std::move(listener), Credentials(id_, ""));
  listening_.push_back(own);
  has_news_ = true;
  rouse();
  return own.port;
}

// The thread

void ConnectionManager::rouse() {
  if (!roused_.exchange(true)) eventfd_write(alarm_.get(), 1);
}

void ConnectionManager::run() {
  for (bool after_fault = false;;) {
    Time until;
    try {
      // The clients are looked at after this step, so it need not ring the alarm for them.
      roused_ = true;
      eventfd_t rings = 0;
      if (!fds_.empty() && fds_[0].revents != 0) eventfd_read(alarm_.get(), &rings);
      std::unique_lock lock(mutex_);
      if (stopping_) return;
      advance(std::exchange(after_fault, false));
      lock.unlock();
      roused_ = false;
      serve_clients();
      if (now() >= next_beat_) beat();
      lock.lock();
      until = watch();
    } catch (...) {
      // It is out of descriptors or memory. That may last, so nothing is polled for a tick.
      fail_clients(current_error());
      serve_clients();
      fds_.clear();
      polled_.clear();
      after_fault = true;
      until = now() + kTick;
    }
    poll_until(fds_, until);
  }
}

void ConnectionManager::serve_clients() {
  const std::lock_guard lock(clients_mutex_);
  const Time time = now();
  clients_due_ = Time::max();
  for (Endpoint* endpoint : endpoints_) {
    if (endpoint->client_ == nullptr) continue;
    if ((endpoint->scheduled_ && endpoint->scheduled_.exchange(false)) || time >= endpoint->due_) {
      endpoint->due_ = endpoint->client_->serve();
    }
    clients_due_ = std::min(clients_due_, endpoint->due_);
  }
}

void ConnectionManager::beat() {
  next_beat_ = now() + kBeat;
  const auto on_all = [&](void (Connection::*step)()) {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, connection] : connections_) ((*connection).*step)();
  };
  const std::lock_guard lock(clients_mutex_);
  on_all(&Connection::begin_batch);
  for (Endpoint* endpoint : endpoints_) {
    if (endpoint->client_ != nullptr) endpoint->client_->beat();
  }
  on_all(&Connection::end_batch);
}

// Nothing tells whose peer it was that could not be let in, and that one must not hang.
void ConnectionManager::fail_clients(const Error& error) {
  const std::lock_guard lock(clients_mutex_);
  for (Endpoint* endpoint : endpoints_) {
    if (endpoint->client_ != nullptr) endpoint->client_->fail_here(error);
  }
}

Time ConnectionManager::watch() {
  Time until = has_news_ ? now() : acceptor_.has_callers() ? now() + kTick : next_beat_;
  until = std::min(until, clients_due_);
  fds_.assign(1, {alarm_.get(), POLLIN});
  acceptor_.watch(fds_);
  for (Outgoing& outgoing : outgoing_) {
    if (outgoing.connection) continue;
    if (outgoing.connector) fds_.push_back({outgoing.connector->fd(), POLLIN});
    until = std::min(until, outgoing.connector ? outgoing.answer.next_look() : outgoing.next_try);
  }
  set_up_fds_ = fds_.size() - 1;
  for (const auto& [id, connection] : connections_) {
    const size_t fd_entry = fds_.size();
    connection->watch(fds_);
    if (fds_.size() != fd_entry) polled_.push_back({connection, fd_entry});
  }
  return until;
}

void ConnectionManager::advance(bool after_fault) {
  const auto stirred = [](const pollfd& fd_entry) { return fd_entry.revents != 0; };
  const bool has_callers = acceptor_.has_callers() || after_fault || fds_.empty() ||
                           std::ranges::any_of(std::span(fds_).subspan(1, set_up_fds_), stirred);
  // A caller must be in before its request for a flow is read.
  std::optional<Error> shortage;
  try {
    if (has_callers) admit();
  } catch (const Error& error) {
    shortage = error;  // the rest of this pass may free descriptors
  }
  for (const auto& [connection, fd_entry] : polled_) {
    if (!stirred(fds_[fd_entry])) continue;
    connection->advance();
    read_notices(connection);
  }
  polled_.clear();
  if (after_fault) read_control();

  has_news_ = false;
  for (Outgoing& outgoing : outgoing_) {
    if (!outgoing.connection) dial(outgoing);
  }
  for (auto opening = openings_.begin(); opening != openings_.end();) {
    bool is_over = true;
    try {
      is_over = advance(*opening);
    } catch (const Error& error) {
      opening->endpoint->fault_ = error;
      opening->endpoint->schedule();
    }
    opening = is_over ? openings_.erase(opening) : std::next(opening);
  }
  close_unused();
  if (shortage) throw Error(*shortage);
}

// Connections

std::shared_ptr<Connection> ConnectionManager::add(ProvedWire proved, Connection::Kind kind,
                                                   bool is_outgoing) {
  const ConnectionId id{proved.name, is_outgoing};
  auto connection =
      std::make_shared<Connection>(std::move(proved.wire), kind, id, [this] { rouse(); });
  connections_.emplace(id, connection);
  return connection;
}

void ConnectionManager::admit() {
  for (ProvedWire& proved : acceptor_.admit()) {
    const auto kind = static_cast<Connection::Kind>(proved.introduction.purpose);
    if (kind <= Connection::Kind::transfers) add(std::move(proved), kind, false);
  }
}

void ConnectionManager::dial(Outgoing& outgoing) {
  if (!outgoing.connector) return;
  Connector& connector = *outgoing.connector;
  const Connector::State state = connector.advance();
  if (state == Connector::State::pending && !outgoing.answer.has_passed()) return;
  const int error = connector.error();
  if (state == Connector::State::pending) {
    outgoing.patience *= 2;
  } else if (state == Connector::State::accepted) {
    ProvedWire proved = connector.take();
    outgoing.connector.reset();
    outgoing.connection = add(std::move(proved), outgoing.kind, true);
  } else {
    outgoing.trouble = state == Connector::State::stranger ? "another program answers"
                       : error != 0                        ? std::generic_category().message(error)
                                                           : "it hung up";
    outgoing.refused = error == ECONNREFUSED || state != Connector::State::unanswered;
    outgoing.next_try = now() + kRedialAfter;
  }
  outgoing.connector.reset();
}

// Starts to dial if that is due, so that a shortage of descriptors fails the opening that met it.
ConnectionManager::Outgoing& ConnectionManager::outgoing_for(const Opening& opening,
                                                             Connection::Kind kind) {
  const Encryption encryption = opening.endpoint->encryption_;
  const auto serves = [&](const Outgoing& outgoing) {
    return outgoing.peer == opening.peer && outgoing.from == opening.from &&
           outgoing.encryption == encryption && outgoing.kind == kind &&
           !(outgoing.connection && outgoing.connection->is_over());
  };
  const auto found = std::ranges::find_if(outgoing_, serves);
  Outgoing& outgoing =
      found != outgoing_.end()
          ? *found
          : outgoing_.emplace_back(Outgoing{opening.peer, opening.from, encryption, kind});
  if (!outgoing.connection && !outgoing.connector && !outgoing.refused &&
      now() >= outgoing.next_try) {
    outgoing.answer = Deadline(outgoing.patience);
    Credentials credentials(opening.peer.id, "");
    credentials.encryption = encryption;
    outgoing.connector.emplace(StreamSocket::dial(opening.peer.socket, opening.from), credentials,
                               Introduction{0, 0, static_cast<uint32_t>(kind)});
    // A call that has failed at once has no socket to poll.
    has_news_ |= outgoing.connector->has_ended();
  }
  return outgoing;
}

// Only the end that made a connection opens flows on it, so it alone can tell that none is
// coming.
void ConnectionManager::close_unused() {
  outgoing_.remove_if([&](const Outgoing& outgoing) {
    const std::shared_ptr<Connection>& connection = outgoing.connection;
    const auto needs_it = [&](const Opening& opening) {
      return !opening.flow && opening.peer == outgoing.peer && opening.from == outgoing.from &&
             (outgoing.kind == opening.kind || outgoing.kind == Connection::Kind::control);
    };
    const bool is_wanted = std::ranges::any_of(openings_, needs_it);
    if (!connection) return outgoing.refused || !is_wanted;
    constexpr long kOwnReferences = 2;
    if (!connection->is_over() &&
        (is_wanted || connection.use_count() > kOwnReferences || connection->has_unsent())) {
      return false;
    }
    connections_.erase(connection->id());
    return true;
  });
  std::erase_if(connections_, [](const auto& entry) { return entry.second->is_over(); });
}

// Flows

// Says whether the opening is over.
bool ConnectionManager::advance(Opening& opening) {
  if (opening.flow && !opening.control->is_over()) return false;
  opening.flow.reset();
  Endpoint& endpoint = *opening.endpoint;
  const Outgoing& control = outgoing_for(opening, Connection::Kind::control);
  const Outgoing& carrier = outgoing_for(opening, opening.kind);
  const Outgoing& later = control.connection || carrier.refused ? carrier : control;
  opening.trouble = later.connection ? "no answer" : later.trouble;
  if (later.refused) {
    endpoint.refusals_[opening.introduction.to] = later.trouble;
    endpoint.arrivals_.push_back({opening.introduction.to, opening.introduction.purpose, true});
    endpoint.schedule();
    return true;
  }
  if (!later.connection) return false;

  opening.control = control.connection;
  opening.request = with_proof({.kind = FlowNotice::Kind::open,
                                .flow = carrier.connection->new_flow_number(),
                                .connection = carrier.connection->id().name,
                                .communicator = endpoint.credentials_.job_tag,
                                .introduction = opening.introduction},
                               endpoint.credentials_, *opening.control);
  auto flow = carrier.connection->open(opening.request.flow, opening.control);
  opening.control->post(opening.request);
  opening.flow = std::move(flow);
  return false;
}

void ConnectionManager::read_control() {
  for (const auto& [id, connection] : connections_) {
    if (connection->kind() != Connection::Kind::control) continue;
    connection->advance();
    read_notices(connection);
  }
}

void ConnectionManager::read_notices(const std::shared_ptr<Connection>& control) {
  // One that cannot be acted on for want of memory stays, and is tried again.
  for (; const std::optional<FlowNotice> notice = control->next_notice(); control->drop_notice()) {
    if (notice->kind == FlowNotice::Kind::open) {
      answer(*notice, control);
    } else if (notice->kind <= FlowNotice::Kind::refuse) {
      take_answer(*notice, *control);
    } else if (const auto carrier =
                   connections_.find({notice->connection, control->id().is_outgoing});
               carrier != connections_.end()) {
      carrier->second->apply(*notice, *control);
    }
  }
}

void ConnectionManager::answer(const FlowNotice& request,
                               const std::shared_ptr<Connection>& control) {
  const auto [from, to, purpose] = request.introduction;
  const auto is_meant = [&, to = to](const Endpoint* endpoint) {
    return endpoint->rank_ == to && endpoint->credentials_.job_tag == request.communicator;
  };
  const auto found = std::ranges::find_if(endpoints_, is_meant);
  const auto carrier = connections_.find({request.connection, false});
  FlowNotice reply = request;
  reply.kind = FlowNotice::Kind::refuse;
  if (found == endpoints_.end() || carrier == connections_.end() || from < 0 ||
      from >= (*found)->size_ || from == to ||
      !is_proved(request, (*found)->credentials_, *control)) {
    return control->post(reply);
  }
  Endpoint& endpoint = **found;
  reply.kind = FlowNotice::Kind::accept;
  reply = with_proof(reply, endpoint.credentials_, *control);
  std::list<Endpoint::Arrival> arrival(1);
  arrival.front() = {from, purpose, false, carrier->second->open(request.flow, control)};
  if (!arrival.front().flow) return;
  control->post(reply);
  endpoint.arrivals_.splice(endpoint.arrivals_.end(), arrival);
  endpoint.schedule();
}

void ConnectionManager::take_answer(const FlowNotice& answer, const Connection& control) {
  const auto opening = std::ranges::find_if(openings_, [&](const Opening& candidate) {
    return candidate.flow && candidate.control.get() == &control &&
           candidate.request.flow == answer.flow &&
           candidate.request.connection == answer.connection;
  });
  if (opening == openings_.end()) return;
  Endpoint& endpoint = *opening->endpoint;
  const auto [from, to, purpose] = opening->introduction;
  const bool accepted =
      answer.kind == FlowNotice::Kind::accept && is_proved(answer, endpoint.credentials_, control);
  if (!accepted) endpoint.refusals_[to] = "it is not in this communicator any more";
  Endpoint::Arrival& arrival =
      endpoint.arrivals_.emplace_back(Endpoint::Arrival{to, purpose, true});
  if (accepted) arrival.flow = std::move(opening->flow);
  openings_.erase(opening);
  endpoint.schedule();
}

// An endpoint

Endpoint::Endpoint(std::shared_ptr<ConnectionManager> manager, const PeerTable& peer_table)
    : manager_(std::move(manager)),
      credentials_(peer_table.session, peer_table.secret),
      encryption_(peer_table.encryption),
      rank_(peer_table.rank),
      size_(peer_table.size()) {
  const std::lock_guard clients(manager_->clients_mutex_);
  const std::lock_guard lock(manager_->mutex_);
  address_ = {manager_->id_, {peer_table.listen_on, manager_->listen(peer_table.listen_on)}};
  manager_->endpoints_.push_back(this);
}

Endpoint::~Endpoint() {
  const std::lock_guard clients(manager_->clients_mutex_);
  const std::lock_guard lock(manager_->mutex_);
  std::erase(manager_->endpoints_, this);
  manager_->openings_.remove_if([&](const auto& opening) { return opening.endpoint == this; });
  arrivals_.clear();
  manager_->rouse();  // it closes the connections that only this one used
}

void Endpoint::set_client(Client* client) {
  const std::lock_guard lock(manager_->clients_mutex_);
  client_ = client;
  schedule();
}

void Endpoint::open(const PeerTable& peer_table, int peer, uint32_t purpose,
                    Connection::Kind kind) {
  const std::lock_guard lock(manager_->mutex_);
  manager_->openings_.push_back(
      {this, peer_table.addresses[peer], peer_table.dial_from, kind, {rank_, peer, purpose}});
  manager_->has_news_ = true;
  manager_->rouse();
}

std::optional<Endpoint::Arrival> Endpoint::take_arrival() {
  const std::lock_guard lock(manager_->mutex_);
  if (fault_) throw Error(*std::exchange(fault_, std::nullopt));
  if (arrivals_.empty()) return std::nullopt;
  Arrival arrival = std::move(arrivals_.front());
  arrivals_.pop_front();
  return arrival;
}

std::string Endpoint::trouble(int peer) const {
  const std::lock_guard lock(manager_->mutex_);
  for (const ConnectionManager::Opening& opening : manager_->openings_) {
    if (opening.endpoint == this && opening.introduction.to == peer) return opening.trouble;
  }
  const auto refusal = refusals_.find(peer);
  return refusal != refusals_.end() ? refusal->second : "";
}

void Endpoint::schedule() {
  scheduled_ = true;
  manager_->rouse();
}

}  // namespace tutti
