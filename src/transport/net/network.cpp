#include "transport/net/network.hpp"

#include <sys/eventfd.h>

#include <cmath>
#include <set>

#include "base/thread.hpp"
#include "transport/tcp/tcp_wire.hpp"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kNewsSettles{100};
constexpr std::chrono::milliseconds kDeliveryStalls{2000};

// Those that must say goodbye if the process exits without destroying them.
struct OpenNetworks {
  std::mutex mutex;
  std::set<Network*> all;
};

void say_goodbye_at_exit() {
  auto& open = per_process<OpenNetworks>();
  const std::lock_guard lock(open.mutex);
  for (Network* network : open.all) network->say_goodbye(Presence::exited);
}

}  // namespace

Network::Network(Host& host, const Roster& roster, StreamListener listener,
                 std::unique_ptr<WireMaker> wires)
    : host_(host),
      roster_(roster),
      wires_(std::move(wires)),
      alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event counter"),
      switchboard_(roster, std::move(listener)),
      bulletin_(host, roster.size(), [this](int peer) { dial(peer, Purpose::control); }),
      channels_(roster.size()) {
  for (int peer = 0; peer < roster.size(); ++peer) {
    if (!host.has(peer)) channels_[peer] = std::make_unique<NetChannel>(*this, peer);
  }
  [[maybe_unused]] static const int once = std::atexit(say_goodbye_at_exit);
  auto& open = per_process<OpenNetworks>();
  std::set<Network*> entry{this};  // nothing may throw once the thread runs
  thread_ = start_background_thread("tutti-network", [this] { serve(); });
  const std::lock_guard lock(open.mutex);
  open.all.merge(entry);
}

Network::~Network() {
  {
    auto& open = per_process<OpenNetworks>();
    const std::scoped_lock lock(open.mutex, mutex_);
    open.all.erase(this);
    stopping_ = true;
    rouse();
  }
  thread_.join();
}

// The network's own thread

void Network::serve() {
  std::vector<pollfd> lines;
  size_t switchboard_lines = 0;
  for (std::unique_lock lock(mutex_); !stopping_; lock.lock()) {
    Time until = now() + kTick;
    try {
      if (advance(lines, switchboard_lines)) {
        moved_.notify_all();
        host_.wake(host_.rank());
      }
      lines.assign({{alarm_.get(), POLLIN}});
      until = switchboard_.watch(lines);
      switchboard_lines = lines.size();
      until = std::min(until, bulletin_.watch(lines));
      bool sleeps = true;
      for (NetChannel* channel : connected_) sleeps &= channel->link().watch(lines);
      for (ChannelServer& server : servers_) sleeps &= server.link().watch(lines);
      if (!sleeps) until = now();
    } catch (...) {
      // Out of descriptors or memory. That may last, so nothing is polled for a tick.
      Error error = current_error();
      if_memory_allows([&] { error = error.within(fmt::format("rank {}", host_.rank())); });
      bulletin_.fail(error);
      fault_ = error;
      lines.clear();
      switchboard_lines = 0;
      until = now() + kTick;
    }
    lock.unlock();
    poll_until(lines, std::min(until, after(INFINITY)));
  }
}

bool Network::advance(std::span<const pollfd> lines, size_t switchboard_lines) {
  const auto stirred = [](const pollfd& line) { return line.revents != 0; };
  const bool roused = std::exchange(roused_, false);
  eventfd_t rings = 0;
  if (roused) eventfd_read(alarm_.get(), &rings);

  bool moved = bulletin_.advance(lines);
  for (NetChannel* channel : connected_) {
    if (channel->link().has_unsent() || channel->link().stirred(lines)) moved |= channel->advance();
  }
  for (ChannelServer& server : servers_) {
    if (server.link().has_unsent() || server.link().stirred(lines)) moved |= server.advance();
  }
  servers_.remove_if([](ChannelServer& server) { return server.link().closed(); });

  if (roused || !moved || std::ranges::any_of(lines.first(switchboard_lines), stirred)) {
    for (Switchboard::Connection& connection : switchboard_.advance()) {
      place(std::move(connection));
      moved = true;
    }
  }
  return moved;
}

void Network::place(Switchboard::Connection connection) {
  const int peer = connection.peer;
  if (!connection.socket) return bulletin_.note_refusal(peer);
  StreamSocket& socket = *connection.socket;
  if (connection.purpose == Purpose::control) {
    return bulletin_.attach(peer, connection.dialled, std::make_unique<TcpWire>(std::move(socket)));
  }
  if (host_.has(peer) || channels_closed_) return;
  std::unique_ptr<Wire> wire = wires_->make(std::move(socket));
  if (connection.purpose == Purpose::transfers) {
    transfer_wires_[peer] = std::move(wire);
  } else if (connection.dialled) {
    connected_.emplace_back(channels_[peer].get())->link().attach(std::move(wire));
    connected_.back()->advance();
  } else {
    const std::span window(host_.window_bytes(host_.rank()), host_.layout().bytes());
    servers_.emplace_back(window, channels_[peer]->expected()).link().attach(std::move(wire));
  }
}

void Network::dial(int peer, Purpose purpose) {
  switchboard_.dial(peer, purpose);
  rouse();
}

void Network::rouse() {
  if (!std::exchange(roused_, true)) eventfd_write(alarm_.get(), 1);
}

Presence Network::presence_of(int peer) const {
  const News& news = bulletin_.news(peer);
  return news.presence == Presence::present || now() - news.since < kNewsSettles ? Presence::present
                                                                                 : news.presence;
}

// Other threads

void Network::connect_neighbours(const std::function<void(int)>& watch) {
  std::unique_lock lock(mutex_);
  for (const int peer : bulletin_.neighbours()) bulletin_.connect(peer);
  for (const int peer : bulletin_.neighbours()) {
    while (!moved_.wait_for(lock, kTick, [&] { return bulletin_.is_connected(peer); })) {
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
    if (server.link().has_unsent()) rouse();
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
  const std::lock_guard lock(mutex_);
  if (std::exchange(channels_closed_, true)) return;
  for (const auto& channel : channels_) {
    if (channel) channel->link().close();
  }
  for (ChannelServer& server : servers_) server.link().close();
  rouse();  // a socket stays open while it is being polled
}

void Network::roll_call(std::vector<Presence>& presence) const {
  const std::lock_guard lock(mutex_);
  for (int peer = 0; peer < roster_.size(); ++peer) {
    if (!host_.has(peer)) presence[peer] = presence_of(peer);
  }
}

void Network::note_unreachable(int peer) {
  const std::lock_guard lock(mutex_);
  bulletin_.note_unreachable(peer);
}

std::string Network::trouble(int peer) const {
  const std::lock_guard lock(mutex_);
  return switchboard_.trouble(peer);
}

void Network::publish(const Posting& posting, std::string_view refusal) {
  const std::lock_guard lock(mutex_);
  bulletin_.publish(posting, refusal);
}

void Network::attend() {
  const std::lock_guard lock(mutex_);
  bulletin_.attend();
}

void Network::ask(int peer) {
  const std::lock_guard lock(mutex_);
  bulletin_.ask(peer);
}

News Network::news(int peer) const {
  const std::lock_guard lock(mutex_);
  return bulletin_.news(peer);
}

std::vector<int> Network::ask_subgroup(int peer) {
  const std::lock_guard lock(mutex_);
  return bulletin_.ask_subgroup(peer);
}

void Network::cast(const Ballot& ballot) {
  const std::lock_guard lock(mutex_);
  bulletin_.cast(ballot);
  rouse();
}

void Network::read_ballots(Ballots& ballots) {
  const std::lock_guard lock(mutex_);
  // A rank that has just woken must read what was sent to it before it trusts a closed port.
  if (bulletin_.advance({})) rouse();
  bulletin_.read_ballots(ballots);
}

std::optional<Error> Network::take_fault() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fault_, std::nullopt);
}

void Network::announce(const RankSet& left_out) {
  const std::lock_guard lock(mutex_);
  bulletin_.announce(left_out);
  rouse();
}

void Network::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  bulletin_.fail(error);
}

void Network::say_goodbye(Presence way) {
  std::unique_lock lock(mutex_);
  if (!bulletin_.say_goodbye(way)) return;
  const bool failed = host_.failed();
  const Clock::duration patience = failed ? kNewsSettles : kDeliveryStalls;
  size_t least = SIZE_MAX;
  for (Deadline deadline(INFINITY); !deadline.has_passed();
       moved_.wait_for(lock, std::chrono::milliseconds(1))) {
    size_t bytes = bulletin_.unconfirmed();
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
