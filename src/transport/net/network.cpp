#include "transport/net/network.hpp"

#include <cmath>
#include <set>

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kDeliveryStallsAfterFailure{100};
constexpr std::chrono::milliseconds kDeliveryStalls{2000};

// Those that must say goodbye if the process exits without destroying them.
struct OpenNetworks {
  std::mutex mutex;
  std::set<Network*> all;
};

void say_goodbye_at_exit() {
  auto& open = per_process<OpenNetworks>();
  const std::lock_guard lock(open.mutex);
  for (Network* network : open.all) network->say_goodbye(Liveness::exited);
}

}  // namespace

Network::Network(Host& host, const PeerTable& peer_table, Endpoint& endpoint,
                 std::unique_ptr<WireMaker> wires)
    : host_(host),
      peer_table_(peer_table),
      endpoint_(endpoint),
      wires_(std::move(wires)),
      control_plane_(host, peer_table.hosts, [this](int peer) { dial(peer, Purpose::control); }),
      channels_(peer_table.size()) {
  const std::span window(host.window_bytes(host.rank()), host.layout().bytes());
  NetChannel::Owner& owner = *this;
  for (int peer = 0; peer < peer_table.size(); ++peer) {
    if (host.has(peer)) continue;
    channels_[peer] = std::make_unique<NetChannel>(
        owner, mutex_, OpenRegions{window, host.grant_key(host.rank()), peer});
  }
  [[maybe_unused]] static const int once = std::atexit(say_goodbye_at_exit);
  auto& open = per_process<OpenNetworks>();
  {
    const std::lock_guard lock(open.mutex);
    open.all.insert(this);
  }
  endpoint_.set_client(this);
}

Network::~Network() {
  endpoint_.set_client(nullptr);
  auto& open = per_process<OpenNetworks>();
  const std::lock_guard lock(open.mutex);
  open.all.erase(this);
}

// The network thread

Time Network::serve() {
  const std::lock_guard lock(mutex_);
  try {
    advance();
    return control_plane_.next_due();
  } catch (...) {
    note_fault(current_error());
    return Time::max();
  }
}

void Network::beat() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(tries_again_, false)) schedule();
  if_memory_allows([&] { control_plane_.beat(); });  // or the next beat brings the news
}

void Network::fail_here(const Error& error) {
  const std::lock_guard lock(mutex_);
  note_fault(error);
}

void Network::note_fault(Error error) {
  if_memory_allows([&] { error = error.within(fmt::format("rank {}", host_.rank())); });
  control_plane_.fail(error);
  fault_ = error;
  tries_again_ = true;
}

// It does a bounded amount, and then lets the other communicators have their turn.
void Network::advance() {
  bool moved = false;
  for (; std::optional<Endpoint::Arrival> arrival = endpoint_.take_arrival(); moved = true) {
    place(std::move(*arrival));
  }
  moved |= control_plane_.advance();
  bool has_more = control_plane_.is_ready();
  for (NetChannel* channel : connected_) {
    if (!channel->link().is_ready()) continue;
    moved |= channel->advance();
    has_more |= channel->link().is_ready();
  }
  for (ChannelServer& server : servers_) {
    if (!server.link().is_ready()) continue;
    moved |= server.advance();
    has_more |= server.link().is_ready();
  }
  servers_.remove_if([](ChannelServer& server) { return server.link().closed(); });

  if (has_more) schedule();
  if (!moved) return;
  moved_.notify_all();
  host_.wake(host_.rank());
}

void Network::place(Endpoint::Arrival arrival) {
  const int peer = arrival.peer;
  const auto purpose = static_cast<Purpose>(arrival.purpose);
  if (!arrival.flow) return control_plane_.note_refusal(peer);
  if (arrival.purpose >= ChildFlows::kFirstPurpose) return child_flows_.keep(std::move(arrival));
  if (purpose == Purpose::control) {
    arrival.flow->set_waker([&endpoint = endpoint_] { endpoint.schedule(); });
    return control_plane_.attach(peer, arrival.dialled, std::move(arrival.flow));
  }
  if (purpose > Purpose::transfers || host_.has(peer) || channels_closed_) return;
  std::unique_ptr<Wire> wire = wires_->make(std::move(arrival.flow));
  if (purpose == Purpose::transfers) {
    wire->set_waker([&host = host_] { host.wake(host.rank()); });
    transfer_wires_[peer] = std::move(wire);
    return;
  }
  wire->set_waker([&endpoint = endpoint_] { endpoint.schedule(); });
  Link& link = arrival.dialled ? connected_.emplace_back(channels_[peer].get())->link()
                               : servers_.emplace_back(channels_[peer]->regions()).link();
  link.attach(std::move(wire));
}

void Network::dial(int peer, Purpose purpose) {
  Connection::Kind kind = Connection::Kind::control;
  if (purpose != Purpose::control && wires_->sends_data_on_flow()) {
    kind = purpose == Purpose::channel ? Connection::Kind::channels : Connection::Kind::transfers;
  }
  endpoint_.open(peer_table_, peer, static_cast<uint32_t>(purpose), kind);
}

bool Network::has_left(int peer) const {
  const Liveness liveness = control_plane_.peer_state(peer).liveness;
  return liveness == Liveness::left || liveness == Liveness::exited;
}

Liveness Network::liveness_of(int peer) const {
  const PeerState& peer_state = control_plane_.peer_state(peer);
  return peer_state.liveness == Liveness::present ||
                 now() - peer_state.since < control_plane_.settling_time()
             ? Liveness::present
             : peer_state.liveness;
}

// Other threads

void Network::connect_neighbours(const std::function<void(int)>& watch) {
  std::unique_lock lock(mutex_);
  const std::vector<int> neighbours = ControlPlane::neighbours_of(peer_table_.hosts, host_.rank());
  for (const int peer : neighbours) control_plane_.make_neighbour(peer);
  for (const int peer : neighbours) {
    while (!moved_.wait_for(lock, kTick, [&] { return control_plane_.is_connected(peer); })) {
      lock.unlock();
      if (const std::optional<Error> failure = host_.failure()) throw Error(*failure);
      watch(peer);
      lock.lock();
    }
  }
}

bool Network::pump() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  bool moved = false;
  for (ChannelServer& server : servers_) {
    moved |= server.advance();
    if (server.link().has_unsent()) schedule();
  }
  return moved;
}

std::shared_ptr<Wire> Network::take_transfer_wire(int peer) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = transfer_wires_.try_emplace(peer);
  if (is_new && host_.rank() < peer) dial(peer, Purpose::transfers);
  std::shared_ptr<Wire> wire = std::move(entry->second);
  if (wire) taken_wires_.push_back(wire);
  return wire;
}

void Network::close_channels() {
  std::unique_lock lock(mutex_);
  if (std::exchange(channels_closed_, true)) return;
  // A peer whose signal has let this rank finish still needs the answer to its puts.
  const auto owes_answer = [](ChannelServer& server) { return server.link().has_unsent(); };
  for (Deadline deadline(kDeliveryStalls);
       !host_.failed() && std::ranges::any_of(servers_, owes_answer) && !deadline.has_passed();) {
    moved_.wait_for(lock, std::chrono::milliseconds(1));
  }
  for (const auto& channel : channels_) {
    if (channel) channel->link().close();
  }
  for (ChannelServer& server : servers_) server.link().close();
  for (const auto& channel : channels_) {
    if (channel) channel->revoke_rma();
  }
}

void Network::check_liveness(std::vector<Liveness>& liveness) const {
  const std::lock_guard lock(mutex_);
  for (int peer = 0; peer < peer_table_.size(); ++peer) {
    if (!host_.has(peer)) liveness[peer] = liveness_of(peer);
  }
}

void Network::note_unreachable(int peer) {
  const std::lock_guard lock(mutex_);
  control_plane_.note_unreachable(peer);
}

std::string Network::trouble(int peer) const {
  const std::string why = endpoint_.trouble(peer);
  return why.empty() ? why : fmt::format("{}: {}", peer_table_.addresses[peer].socket.text(), why);
}

void Network::publish(const CallHeader& call_header, std::string_view refusal) {
  const std::lock_guard lock(mutex_);
  control_plane_.publish(call_header, refusal);
}

void Network::call_roll(Time since) {
  const std::lock_guard lock(mutex_);
  if (control_plane_.call_roll(since)) schedule();
}

void Network::ask(int peer) {
  const std::lock_guard lock(mutex_);
  control_plane_.ask(peer);
}

PeerState Network::peer_state(int peer) const {
  const std::lock_guard lock(mutex_);
  return control_plane_.peer_state(peer);
}

std::vector<PeerState> Network::peer_states() const {
  std::vector<PeerState> states(peer_table_.size());
  const std::lock_guard lock(mutex_);
  for (int peer = 0; peer < peer_table_.size(); ++peer)
    states[peer] = control_plane_.peer_state(peer);
  return states;
}

std::vector<int> Network::ask_subgroup(int peer) {
  const std::lock_guard lock(mutex_);
  return control_plane_.ask_subgroup(peer);
}

void Network::cast(const Ballot& ballot) {
  const std::lock_guard lock(mutex_);
  control_plane_.cast(ballot);
  schedule();
}

void Network::read_ballots(Ballots& ballots) {
  const std::lock_guard lock(mutex_);
  control_plane_.read_ballots(ballots);
}

std::optional<Error> Network::take_fault() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fault_, std::nullopt);
}

void Network::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  control_plane_.fail(error);
}

void Network::say_goodbye(Liveness way) {
  std::unique_lock lock(mutex_);
  if (!control_plane_.say_goodbye(way)) return;
  const bool failed = host_.failed();
  const Clock::duration patience = failed ? kDeliveryStallsAfterFailure : kDeliveryStalls;
  size_t least = SIZE_MAX;
  for (Deadline deadline(INFINITY); !deadline.has_passed();
       moved_.wait_for(lock, std::chrono::milliseconds(1))) {
    size_t bytes = control_plane_.unconfirmed();
    for (const std::weak_ptr<Wire>& taken : taken_wires_) {
      if (const std::shared_ptr<Wire> wire = failed ? nullptr : taken.lock())
        bytes += wire->unconfirmed();
    }
    if (bytes == 0) return;
    if (bytes < least) deadline = Deadline(patience);
    least = std::min(least, bytes);
  }
}

}  // namespace tutti
