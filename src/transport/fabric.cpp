#include "transport/fabric.hpp"

#include <sys/resource.h>

#include "transport/net/transfers.hpp"
#include "transport/shm/shm_channel.hpp"
#include "transport/wire_makers.hpp"

namespace tutti {
namespace {

// A sleeper that nobody can wake looks again after this long.
constexpr std::chrono::microseconds kPollEvery{500};

void check_size(const BootstrapConfig& config, const Settings& settings) {
  if (config.size > kMaxRanks) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} ranks are too many: a communicator can have {}.", config.size,
         kMaxRanks);
  }
  const bool one_host = config.machines == BootstrapConfig::Machines::one &&
                        settings.host.empty() && settings.transport < Transport::tcp;
  if (one_host && config.size > kMaxHostRanks) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} ranks are too many: a host can have {}.", config.size,
         kMaxHostRanks);
  }
}

// A process of a large job may come to hold two connections of each kind with every other.
void allow_descriptors_for(int ranks) {
  const rlim_t wanted = 6 * ranks + 256;
  rlimit limit{};
  if (ranks <= kMaxHostRanks || getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
    return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

struct Wish {
  size_t staging_bytes;
  size_t oversubscribed;
};

WindowLayout agree_on_layout(const std::vector<Wish>& wishes) {
  const auto size = static_cast<int>(wishes.size());
  for (int rank = 1; rank < size; ++rank) {
    if (wishes[rank].staging_bytes == wishes[0].staging_bytes) continue;
    throw Error(TUTTI_ERROR_MISMATCH,
                fmt::format("rank {} limits its staging memory otherwise than rank 0. Pass the "
                            "same limit on every rank.",
                            rank),
                rank);
  }
  return {size, wishes[0].staging_bytes};
}

// With fewer ranks no algorithm asks where they run, so the machine need not be read.
Topology find_topology(Rendezvous& rendezvous, const Hosts& hosts) {
  if (hosts.count() > 1 || hosts.ranks(0).size() < 4) return hosts;
  return {hosts, rendezvous.gather(Locality::of_this_thread())};
}

void connect_neighbours(Network& network, Rendezvous& rendezvous, int rank) {
  network.connect_neighbours([&](int peer) {
    const auto give_up = [&](tutti_status status) {
      throw Error(status,
                  fmt::format("rank {} cannot reach rank {} ({}). Check any firewall, or choose "
                              "another network with TUTTI_INTERFACE.",
                              rank, peer, network.trouble(peer)),
                  peer);
    };
    try {
      rendezvous.keep_watch({peer});
    } catch (const Error& error) {
      if (error.status() == TUTTI_ERROR_TIMEOUT) give_up(error.status());
      throw;
    }
    // Had it ended, rank 0 would have said so by now.
    const PeerState peer_state = network.peer_state(peer);
    if (peer_state.liveness == Liveness::unreachable &&
        seconds_between(peer_state.since, now()) > 0.5) {
      give_up(TUTTI_ERROR_PEER_LOST);
    }
  });
}

}  // namespace

Fabric::Fabric(const BootstrapConfig& config, const Options& options)
    : vetoes_on_leaving_(config.is_all_or_none) {
  check_size(config, options.settings);
  allow_descriptors_for(config.size);
  Rendezvous rendezvous(config, options.settings.interface, options.timeout, options.watch);
  try {
    if (options.prepare) options.prepare(rendezvous);
    set_up(rendezvous, config, options);
    rendezvous.finish();
  } catch (...) {
    if_memory_allows([&, error = current_error()] { rendezvous.tell(error); });
    if (host_) leave();  // some may have been told to go
    throw;
  }
}

void Fabric::set_up(Rendezvous& rendezvous, const BootstrapConfig& config, const Options& options) {
  const Settings& settings = options.settings;
  LocalBootstrap local_bootstrap(config.rank, settings.host);
  std::unique_ptr<WireMaker> wire_maker;
  const auto listen = [&](const PeerTable& peer_table) {
    // UCX patches the code of mmap as it starts, which a thread that is starting too may be
    // running.
    wire_maker = open_wire_maker(settings.network);
    endpoint_ = std::make_unique<Endpoint>(context_->connections(), peer_table);
    return endpoint_->address();
  };
  peer_table_ = std::make_unique<PeerTable>(
      exchange_peer_table(rendezvous, local_bootstrap, config, settings, listen));
  const size_t usual = WindowLayout::usual_staging(config.size, peer_table_->hosts.count());
  const std::vector<Wish> wishes = rendezvous.gather(
      Wish{std::min(options.most_staging_bytes, usual), options.oversubscribed ? 1U : 0U});
  const WindowLayout layout = agree_on_layout(wishes);
  topology_ = find_topology(rendezvous, peer_table_->hosts);

  const std::vector<int>& locals = peer_table_->hosts.ranks(peer_table_->hosts.of(config.rank));
  LocalGroup local_group = local_bootstrap.meet(
      locals, Host::segment_bytes(static_cast<int>(locals.size()), layout),
      [&](const std::vector<int>& awaited) { rendezvous.keep_watch(awaited); });
  // A newcomer has no parent to tell it, and a host's ranks must choose their algorithms alike.
  for (const int local : locals) local_group.oversubscribed |= wishes[local].oversubscribed != 0;
  host_ = std::make_unique<Host>(std::move(local_group), *peer_table_, layout);

  if (endpoint_) {
    network_ = std::make_unique<Network>(*host_, *peer_table_, *endpoint_, std::move(wire_maker));
    transfers_ = std::make_unique<Transfers>(*network_, config.size);
    connect_neighbours(*network_, rendezvous, config.rank);
  }
  for (int peer = 0; peer < config.size; ++peer) {
    channels_.push_back(host_->has(peer)
                            ? shm_channels_.emplace_back(open_shm_channel(*host_, peer)).get()
                            : &network_->channel(peer));
  }
}

Fabric::~Fabric() { leave(); }

BootstrapConfig Fabric::config_for_child(std::span<const int> ranks, std::string_view name) const {
  BootstrapConfig config = peer_table_->config_for(ranks, name);
  if (config.inherited->hosts.count() == 1) return config;
  config.machines = BootstrapConfig::Machines::several;
  config.open_route = [this, config, list = std::vector(ranks.begin(), ranks.end())] {
    return network_->child_flows().open_route(config, list);
  };
  return config;
}

std::vector<Liveness> Fabric::check_liveness() const {
  std::vector<Liveness> liveness(size());
  host_->check_liveness(liveness);
  if (network_) network_->check_liveness(liveness);
  return liveness;
}

void Fabric::fail(const Error& error) const {
  network_ ? network_->fail(error) : host_->fail(error);
}

std::vector<int> Fabric::subgroup_awaited_by(int peer) const {
  return host_->has(peer) ? host_->subgroup_notice(peer).get() : network_->ask_subgroup(peer);
}

void Fabric::cast(const Ballot& ballot) const {
  host_->ballot_box(rank()).put(ballot);
  if (network_) network_->cast(ballot);
}

Ballots Fabric::ballots() const {
  // Liveness is read first, since a rank's last ballot comes before its end.
  std::vector<Liveness> liveness(size());
  host_->check_liveness(liveness);
  Ballots ballots{std::vector<Ballot>(size())};
  for (const int local : host_->ranks()) {
    ballots.ended[local] = liveness[local] != Liveness::present;
    ballots.conceded[local] = host_->has_conceded(local);
    ballots.latest[local] = host_->ballot_box(local).get();
  }
  if (network_) network_->read_ballots(ballots);
  return ballots;
}

bool Fabric::park(int awaited, Time deadline, const std::function<bool()>& last_look,
                  uint64_t doorbell, ProgressPool::Wait& wait) const {
  host_->begin_sleep(awaited, doorbell);
  try {
    if (!last_look() && !host_->failed() && (!transfers_ || transfers_->watch(wait.fds))) {
      wait.until = host_->has_polled_channels() ? std::min(deadline, now() + kPollEvery) : deadline;
      return true;
    }
  } catch (...) {
    host_->end_sleep();
    throw;
  }
  host_->end_sleep();
  return false;
}

void Fabric::sleep(int awaited, Time deadline, const std::function<bool()>& last_look) const {
  ProgressPool::Wait wait;
  if (!transfers_ || transfers_->idle()) {
    if (!park(awaited, deadline, last_look, 0, wait)) return;
    host_->wait_for_wake_up(wait.until);
    return host_->end_sleep();
  }
  // A futex cannot be polled beside sockets.
  const Context::DoorbellLoan loan(*context_);
  const Doorbell* doorbell = loan.get();
  if (doorbell != nullptr) wait.fds.push_back({doorbell->fd(), POLLIN});
  if (!park(awaited, deadline, last_look, doorbell != nullptr ? doorbell->id() : 0, wait)) return;
  poll_until(wait.fds, doorbell != nullptr ? wait.until : now() + kPollEvery);
  host_->end_sleep();
  if (doorbell != nullptr && wait.fds[0].revents != 0) doorbell->silence();
}

void Fabric::let_go() const {
  for (const auto& channel : shm_channels_) channel->cancel();
  if (!network_) return;
  if (const std::optional<Error> failure = host_->failure()) network_->fail(*failure);
  transfers_->abandon();
  network_->close_channels();
}

void Fabric::leave() const {
  if (vetoes_on_leaving_) if_memory_allows([&] { cast(Ballot::veto()); });
  host_->revoke(~RankSet());
  // Without a goodbye, the peers see the streams close.
  if (network_) if_memory_allows([&] { network_->say_goodbye(Liveness::left); });
  host_->leave();
}

}  // namespace tutti
