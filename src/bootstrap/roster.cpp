#include "bootstrap/roster.hpp"

#include <fmt/format.h>

#include "base/types.hpp"

namespace tutti {
namespace {

struct Greeting {
  JobKey token;
  JobKey session;  // rank 0's counts
  Transport transport;
  Transport network;
  uint64_t beside_rank_zero;
  RankInfo member;
};
static_assert(kMaxRanks * sizeof(Greeting) <= Line::kMostBytes);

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

// A rank offers the address from which it reached rank 0. Those on rank 0's machine have none, and
// are found wherever rank 0 was.
void exchange_addresses(Rendezvous& rendezvous, const Settings& settings, bool one_machine,
                        Roster& roster, const std::function<PeerAddress(const Roster&)>& listen) {
  roster.listen_on = one_machine ? IpAddress::loopback() : rendezvous.own_address();
  if (!settings.interface.empty()) {
    const std::vector<IpAddress> chosen = interface_addresses(settings.interface);
    if (std::ranges::count(chosen, roster.listen_on) == 0) roster.listen_on = chosen.front();
    roster.dial_from = roster.listen_on;
  }
  roster.addresses = rendezvous.gather(listen(roster));
  const IpAddress rank_zero = rendezvous.rank_zero_address();
  for (PeerAddress& address : roster.addresses) {
    IpAddress& ip = address.socket.ip;
    if (ip.is_any()) ip = rank_zero.is_any() ? IpAddress::loopback() : rank_zero;
  }
}

}  // namespace

Roster draw_up_roster(Rendezvous& rendezvous, Doorstep& doorstep, const Ticket& ticket,
                      const Settings& settings,
                      const std::function<PeerAddress(const Roster&)>& listen) {
  const bool apart = settings.transport >= Transport::tcp;
  const std::vector<Greeting> greetings = rendezvous.gather(
      Greeting{doorstep.token(), JobKey::random(),
               apart ? settings.transport : Transport::automatic, settings.network,
               rendezvous.own_address().is_any() ? 1U : 0U, RankInfo::self(ticket.global_rank)});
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

  Roster roster{ticket.rank, greetings[0].session, ticket.secret,
                Hosts(rendezvous.gather(apart ? ticket.rank : doorstep.find_leader(tokens)))};
  roster.is_subgroup = !ticket.members.empty();
  for (const Greeting& theirs : greetings) {
    roster.is_subgroup |= theirs.member.global_rank != std::ssize(roster.members);
    roster.members.push_back(theirs.member);
  }
  check_hosts(roster.hosts, settings);
  if (roster.hosts.count() > 1)
    exchange_addresses(rendezvous, settings, one_machine, roster, listen);
  return roster;
}

int Roster::place_in_process() const {
  return static_cast<int>(
      std::count_if(members.begin(), members.begin() + rank, [&](const RankInfo& other) {
        return other.pid == members[rank].pid && other.host == members[rank].host;
      }));
}

Ticket Roster::ticket_for(std::span<const int> ranks, std::string_view name) const {
  Ticket ticket{
      .key = JobKey::from_name(fmt::format("{}/{}/{}", session.hex(), name, fmt::join(ranks, ","))),
      .rank = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
      .size = static_cast<int>(ranks.size()),
      .secret = secret};
  for (const int member : ranks) ticket.members.push_back(members[member]);
  ticket.global_rank = members[rank].global_rank;
  if (addresses.empty()) return ticket;
  ticket.admits_other_users = true;  // only the parent's ranks know the key
  // Ranks of one machine can do without the network here, even if they share no memory.
  const IpAddress first = addresses[ranks[0]].socket.ip;
  const auto is_elsewhere = [&](int member) {
    return hosts.of(member) != hosts.of(ranks[0]) && !listen_on.is_loopback();
  };
  if (std::ranges::any_of(ranks, is_elsewhere)) ticket.machines = Ticket::Machines::several;
  ticket.venue = {.addresses = {first}, .listen_on = listen_on};
  return ticket;
}

}  // namespace tutti
