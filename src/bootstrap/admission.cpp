#include "bootstrap/admission.hpp"

#include "base/packing.hpp"
#include "base/types.hpp"
#include "bootstrap/root_address.hpp"

namespace tutti {
namespace {

// They follow those of a Rendezvous, so that neither takes a message of the other for its own.
enum AdmissionWord : uint32_t { kRequest = 100, kPlace, kRefusal };

// In seconds. Rank 0 speaks for its party, whose other ranks give it this much longer to do so.
constexpr double kGraceForRankZero = 1;

}  // namespace

std::optional<Admission::Request> Admission::Request::decode(std::string_view bytes) {
  const std::optional<Request> request = unpack<Request>(bytes);
  const bool is_sound = request && bytes.empty() && request->party.rank >= 0 &&
                        request->party.rank < request->party.size &&
                        request->party.size <= kMaxRanks;
  return is_sound ? request : std::nullopt;
}

std::optional<Admission::Place> Admission::Place::decode(std::string_view bytes,
                                                         const Party& party) {
  const std::optional<Place> place = unpack<Place>(bytes);
  const bool is_sound = place && bytes.empty() && place->size > party.size &&
                        place->size <= kMaxRanks && place->first >= 0 &&
                        place->first <= place->size - party.size;
  return is_sound ? place : std::nullopt;
}

Admission::Admission(BootstrapConfig config, const Terms& terms, const std::string& interface,
                     const std::function<void()>& watch)
    : config_(std::move(config)), terms_(terms) {
  const bool receives = terms.role == Role::member && terms.party.rank == 0;
  config_.rank = receives ? 0 : 1;
  Place place{};
  try {
    place = receives ? receive(interface, watch) : apply(interface, watch);
  } catch (...) {
    if (receives) tell_members(current_error());
    throw;
  }
  config_.key = place.key;
  config_.rank = place.first + terms.party.rank;
  config_.size = place.size;
  party_starts_ = place.party_starts;
  if (place.crosses_machines != 0) config_.machines = BootstrapConfig::Machines::several;
}

void Admission::sleep(BootstrapRoute& route, const Deadline& deadline) {
  std::vector<pollfd> fds;
  Time until = next_tick(deadline);
  route.watch(fds, until);
  for (Caller& caller : callers_) {
    if (!caller.line.watch(fds)) until = now();
  }
  poll_until(fds, until);
}

void Admission::watch() {
  for (Caller& caller : callers_) {
    if (const auto message = caller.line.receive(); message && message->kind == kRefusal) {
      if (const auto cause = unpack_error(message->body, config_.size)) throw Error(*cause);
    }
    if (!caller.line.ended()) continue;
    // If it has failed in set-up, it has said why on its line there.
    if (!better_cause_) better_cause_.emplace(5 * kTick);
    if (!better_cause_->has_passed()) return;
    throw Error(TUTTI_ERROR_PEER_LOST,
                fmt::format("rank {} ended during set-up. Look at its output.", caller.rank),
                caller.rank);
  }
}

void Admission::tell(const Error& error) {
  const int culprit = error.culprit() < 0 ? config_.rank : error.culprit();
  const std::string body = pack(Error(error.status(), error.what(), culprit));
  for (Caller& caller : callers_) caller.line.send(kRefusal, body, 0);
}

std::vector<std::bitset<kMaxRanks>> Admission::parents() const {
  std::vector<std::bitset<kMaxRanks>> parties;
  for (int rank = 0; rank < config_.size; ++rank) {
    if (rank == 0 || party_starts_[rank]) parties.emplace_back();
    parties.back()[rank] = true;
  }
  // One rank that came alone leaves no part of itself behind.
  std::erase_if(parties, [](const auto& party) { return !party[0] && party.count() == 1; });
  return parties;
}

// Rank 0

Admission::Place Admission::receive(const std::string& interface,
                                    const std::function<void()>& watch) {
  Deadline for_members(terms_.setup_timeout);
  std::optional<Deadline> for_newcomers;
  const auto route = open_root_route(config_, interface, for_members, watch);
  Place place{.key = JobKey::random()};
  for (;; sleep(*route, for_newcomers.value_or(for_members))) {
    for (std::unique_ptr<Wire>& wire : route->admit()) {
      callers_.push_back({BootstrapSocket(std::move(wire))});
    }
    callers_.remove_if([&](Caller& caller) { return !hear(caller); });
    watch();
    // The answer, whatever it is, must reach all members, so the wait begins when they are here.
    if (const std::vector<int> absent = absent_from(terms_.party); !absent.empty()) {
      if (for_members.has_passed()) fail_absent(absent, terms_.setup_timeout, route->hint());
      continue;
    }
    if (!for_newcomers) for_newcomers.emplace(terms_.wait);
    place.size = choose();
    const int admitted = place.size - terms_.party.size;
    if (admitted >= std::max(terms_.count, 1)) break;
    if (!for_newcomers->has_passed()) continue;
    fail(TUTTI_ERROR_TIMEOUT, "{} of {} newcomers came within {:g} s. {}", admitted,
         std::max(terms_.count, 1), terms_.wait,
         route->hint().empty() ? "Check that they use the same id." : route->hint());
  }

  route->close();
  // The others call again, and may be admitted next time.
  callers_.remove_if([](const Caller& caller) { return caller.rank < 0; });
  for (const Caller& caller : callers_) {
    place.crosses_machines |= caller.request->crosses_machines;
    place.party_starts[caller.rank] = caller.request->party.rank == 0;
  }
  for (Caller& caller : callers_) {
    Place theirs = place;
    theirs.first = caller.rank - caller.request->party.rank;
    caller.line.send(kPlace, pack(theirs), terms_.setup_timeout);
  }
  return place;
}

// Says whether to keep the caller. One that goes before it has a number harms nobody.
bool Admission::hear(Caller& caller) {
  const std::optional<BootstrapSocket::Message> message = caller.line.receive();
  if (!message) return !caller.line.ended();
  const auto refuse = [&](const std::string& why) {
    caller.line.send(kRefusal, pack(Error(TUTTI_ERROR_MISMATCH, why)), 0);
    return false;
  };
  const std::optional<Request> request =
      message->kind == kRequest && !caller.request ? Request::decode(message->body) : std::nullopt;
  if (!request) return false;
  const Party& party = request->party;
  for (const Caller& other : callers_) {
    if (!other.request || other.request->party.name != party.name) continue;
    if (other.request->party.rank == party.rank || other.request->party.size != party.size) {
      return refuse("this rank of its communicator has called already.");
    }
  }
  const int room = terms_.count != 0 ? terms_.count : kMaxRanks - terms_.party.size;
  if (party.name != terms_.party.name && party.size > room) {
    return refuse(fmt::format("the growing communicator admits {} rank{}, but this one has {}.",
                              room, room == 1 ? "" : "s", party.size));
  }
  if (party.name == terms_.party.name && (party.rank == 0 || party.size != terms_.party.size)) {
    return false;
  }
  caller.request = request;
  return true;
}

std::vector<int> Admission::absent_from(const Party& party) const {
  std::vector<bool> is_here(party.size);
  is_here[0] = party.name == terms_.party.name;
  for (const Caller& caller : callers_) {
    if (caller.request && caller.request->party.name == party.name) {
      is_here[caller.request->party.rank] = true;
    }
  }
  std::vector<int> absent;
  for (int rank = 0; rank < party.size; ++rank) {
    if (!is_here[rank]) absent.push_back(rank);
  }
  return absent;
}

// Numbers the members, and then the whole parties that fit. Returns how many ranks that makes.
int Admission::choose() {
  for (Caller& caller : callers_) caller.rank = -1;
  int size = 0;
  const auto number = [&](const Party& party) {
    for (Caller& caller : callers_) {
      if (!caller.request || caller.request->party.name != party.name) continue;
      caller.rank = size + caller.request->party.rank;
    }
    size += party.size;
  };
  number(terms_.party);
  for (const Caller& caller : callers_) {
    if (!caller.request || caller.request->party.rank != 0) continue;
    const Party& party = caller.request->party;
    const int admitted = size - terms_.party.size;
    const bool fits = terms_.count == 0 ? admitted == 0 : admitted + party.size <= terms_.count;
    if (fits && absent_from(party).empty()) number(party);
  }
  return size;
}

void Admission::tell_members(const Error& error) {
  for (Caller& caller : callers_) {
    if (!caller.request || caller.request->party.name != terms_.party.name) continue;
    caller.line.send(kRefusal, pack(error), 0);
  }
}

// The others

Admission::Place Admission::apply(const std::string& interface,
                                  const std::function<void()>& watch) {
  const bool is_member = terms_.role == Role::member;
  const double timeout = terms_.wait + (is_member ? terms_.setup_timeout + kGraceForRankZero : 0);
  Deadline deadline(timeout);
  auto route = open_root_route(config_, interface, deadline, watch);
  for (;; sleep(*route, deadline)) {
    if (std::unique_ptr<Wire> wire = callers_.empty() ? route->reach_parent() : nullptr) {
      route->close();
      const Request request{terms_.party, route->own_address().is_any() ? 0U : 1U};
      callers_.push_back({.line = BootstrapSocket(std::move(wire)), .rank = 0});
      callers_.front().line.send(kRequest, pack(request), deadline.seconds_left());
    }
    if (const auto message = callers_.empty() ? std::nullopt : callers_.front().line.receive()) {
      const auto place = Place::decode(message->body, terms_.party);
      if (message->kind == kPlace && place) return *place;
      const auto refusal = unpack_error(message->body, terms_.party.size);
      if (message->kind == kRefusal && refusal) throw Error(*refusal);
      fail(TUTTI_ERROR_MISMATCH, "the ranks that meet under this id are not growing.");
    }
    // Rank 0 has stopped waiting, or has taken others. It may well grow again.
    if (!callers_.empty() && callers_.front().line.ended()) {
      callers_.clear();
      route = open_root_route(config_, interface, deadline, watch);
    }
    watch();
    if (!deadline.has_passed()) continue;
    if (is_member) fail_absent({0}, timeout, route->hint());
    fail(TUTTI_ERROR_TIMEOUT,
         "no communicator admitted this rank within {:g} s. Check that one grows, with this id. {}",
         timeout, route->hint());
  }
}

}  // namespace tutti
