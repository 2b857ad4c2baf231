#include "bootstrap/peer_table.hpp"

#include <fmt/format.h>

#include <thread>

#include "base/types.hpp"

namespace tutti {
namespace {

struct Greeting {
  JobKey token;
  JobKey session;  // rank 0's counts
  Transport transport;
  Transport network;
  uint32_t beside_rank_zero;
  uint32_t encrypts;
  RankInfo member;
};
static_assert(kMaxRanks * sizeof(Greeting) <= BootstrapSocket::kMostBytes);

void check_hosts(const Hosts& hosts, const Settings& settings) {
  if (hosts.count() > 1 && settings.transport == Transport::shm) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "TUTTI_TRANSPORT is shm, but rank {} shares no memory with rank 0. Unset it.",
         hosts.ranks(1)[0]);
  }
  for (int host = 0; host < hosts.count(); ++host) {
    if (hosts.ranks(host).size() <= kMaxHostRanks) continue;
    fail(TUTTI_ERROR_UNSUPPORTED, "{} ranks are too many for rank {}'s host: a host can have {}.",
         hosts.ranks(host).size(), hosts.ranks(host)[0], kMaxHostRanks);
  }
}

void check_encryption(const std::vector<Greeting>& greetings) {
  const auto opts_out = std::ranges::find(greetings, 0U, &Greeting::encrypts);
  const auto insists = std::ranges::find(greetings, 1U, &Greeting::encrypts);
  if (opts_out == greetings.end() || insists == greetings.end()) return;
  const auto culprit = static_cast<int>(opts_out - greetings.begin());
  throw Error(TUTTI_ERROR_MISMATCH,
              fmt::format("rank {} has TUTTI_ENCRYPT=0, but rank {} has not. Set it on every rank, "
                          "or on none.",
                          culprit, insists - greetings.begin()),
              culprit);
}

// A rank offers the address from which it reached rank 0. Those on rank 0's machine have none, and
// are found wherever rank 0 was.
void exchange_addresses(Rendezvous& rendezvous, const Settings& settings, bool one_machine,
                        PeerTable& peer_table,
                        const std::function<PeerAddress(const PeerTable&)>& listen) {
  peer_table.listen_on = one_machine ? IpAddress::loopback() : rendezvous.route().own_address();
  if (!settings.interface.empty()) {
    const std::vector<IpAddress> chosen = interface_addresses(settings.interface);
    if (std::ranges::count(chosen, peer_table.listen_on) == 0)
      peer_table.listen_on = chosen.front();
    peer_table.dial_from = peer_table.listen_on;
  }
  peer_table.addresses = rendezvous.gather(listen(peer_table));
  const IpAddress rank_zero = rendezvous.route().rank_zero_address();
  for (PeerAddress& address : peer_table.addresses) {
    IpAddress& ip = address.socket.ip;
    if (ip.is_any()) ip = rank_zero.is_any() ? IpAddress::loopback() : rank_zero;
  }
}

}  // namespace

PeerTable exchange_peer_table(Rendezvous& rendezvous, LocalBootstrap& local_bootstrap,
                              const BootstrapConfig& config, const Settings& settings,
                              const std::function<PeerAddress(const PeerTable&)>& listen) {
  const bool apart = settings.transport >= Transport::tcp;
  const std::vector<Greeting> greetings = rendezvous.gather(Greeting{
      local_bootstrap.token(), JobKey::random(), apart ? settings.transport : Transport::automatic,
      settings.network, rendezvous.route().own_address().is_any() ? 1U : 0U,
      settings.encryption != Encryption::never ? 1U : 0U, RankInfo::self(config.global_rank)});
  std::vector<JobKey> tokens;
  bool one_machine = true;
  for (const Greeting& theirs : greetings) {
    if (theirs.transport != greetings[0].transport || theirs.network != greetings[0].network) {
      throw Error(TUTTI_ERROR_MISMATCH,
                  fmt::format("rank {} asks for another transport than rank 0. Set TUTTI_TRANSPORT "
                              "and TUTTI_NETWORK alike on every rank.",
                              tokens.size()),
                  static_cast<int>(tokens.size()));
    }
    tokens.push_back(theirs.token);
    one_machine &= theirs.beside_rank_zero != 0;
  }

  PeerTable peer_table =
      config.inherited ? *config.inherited
                       : PeerTable{config.rank,
                                   {},
                                   config.secret,
                                   Hosts(rendezvous.gather(
                                       apart ? config.rank : local_bootstrap.find_leader(tokens)))};
  peer_table.session = greetings[0].session;
  peer_table.encryption = settings.encryption;
  if (peer_table.hosts.count() > 1) check_encryption(greetings);
  peer_table.is_subgroup = !config.members.empty();
  for (const Greeting& theirs : greetings) {
    peer_table.is_subgroup |= theirs.member.global_rank != std::ssize(peer_table.members);
    peer_table.members.push_back(theirs.member);
  }
  check_hosts(peer_table.hosts, settings);
  if (config.inherited) {
    const int leader = peer_table.hosts.ranks(peer_table.hosts.of(config.rank))[0];
    // If the leader has gone, the rendezvous will say why.
    while (leader != config.rank && !local_bootstrap.follow(tokens[leader])) {
      rendezvous.keep_watch({leader});
      std::this_thread::sleep_for(kTick);
    }
    if (peer_table.hosts.count() > 1) listen(peer_table);
  } else if (peer_table.hosts.count() > 1) {
    exchange_addresses(rendezvous, settings, one_machine, peer_table, listen);
  }
  return peer_table;
}

int PeerTable::place_in_process() const {
  return static_cast<int>(
      std::count_if(members.begin(), members.begin() + rank, [&](const RankInfo& other) {
        return other.pid == members[rank].pid && other.host == members[rank].host;
      }));
}

BootstrapConfig PeerTable::config_for(std::span<const int> ranks, std::string_view name) const {
  BootstrapConfig config{
      .key = JobKey::from_name(fmt::format("{}/{}/{}", session.hex(), name, fmt::join(ranks, ","))),
      .rank = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
      .size = static_cast<int>(ranks.size()),
      .secret = secret};
  config.global_rank = members[rank].global_rank;
  std::vector<int> labels;
  for (const int member : ranks) {
    config.members.push_back(members[member]);
    labels.push_back(hosts.of(member));
  }
  PeerTable inherited{config.rank, {}, secret, Hosts(labels)};
  if (inherited.hosts.count() > 1) {
    for (const int member : ranks) inherited.addresses.push_back(addresses[member]);
    inherited.listen_on = listen_on;
    inherited.dial_from = dial_from;
  }
  config.inherited = std::make_shared<const PeerTable>(std::move(inherited));
  return config;
}

}  // namespace tutti
