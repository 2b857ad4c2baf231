#include "transport/net/control_plane.hpp"

#include "base/packing.hpp"

namespace tutti {
namespace {

enum Kind : uint32_t {
  kGreeting,
  kFailure,
  kDeparture,  // of the rank `target`, in the way `value`, with its last report unless it died
  kQuestion,
  kReport,
  kGossip,
  kBallot,
  kLeftOut,
  kSubgroupQuestion,
  kSubgroup,
};

constexpr size_t kMostRefusal = kKiB;
constexpr int kMostUnanswered = 2;

using ReportedCalls = std::array<CallWords, kMostNotableCalls>;  // zeros after the last

Frame departure(int rank, Liveness way) {
  return {.kind = kDeparture,
          .target = static_cast<uint64_t>(rank),
          .value = static_cast<uint64_t>(way)};
}

}  // namespace

ControlPlane::ControlPlane(Host& host, const Hosts& hosts, std::function<void(int)> dial)
    : host_(host),
      hosts_(hosts),
      dial_(std::move(dial)),
      peers_(hosts.by_rank().size()),
      gossip_(host, static_cast<int>(peers_.size())) {}

std::vector<int> ControlPlane::neighbours_of(int rank) const {
  const int next = hosts_.successor_of(rank);
  if (rank == 0 || hosts_.parent_of(rank) == next) return {next};
  return {next, hosts_.parent_of(rank)};
}

void ControlPlane::connect(int peer) {
  if (peers_[peer].called != nullptr) return;
  peers_[peer].called = &contacts_.emplace_back(*this, peer);
  dial_(peer);
}

bool ControlPlane::is_connected(int peer) const {
  return peers_[peer].called != nullptr && peers_[peer].called->binding;
}

void ControlPlane::attach(int peer, bool dialled, std::unique_ptr<Wire> wire) {
  Contact& contact = dialled ? *peers_[peer].called : contacts_.emplace_back(*this, peer);
  contact.link.attach(std::move(wire));
  contact.binding = dialled;
  const int me = host_.rank();
  contact.gossips =
      std::ranges::count(neighbours_of(dialled ? me : peer), dialled ? peer : me) != 0;
  contact.link.post({kGreeting});
  if (!failure_.empty()) contact.link.post_copy({kFailure}, failure_);
  if (!ballot_.empty()) contact.link.post_copy({kBallot}, ballot_);
  if (left_out_.any()) contact.link.post_copy({kLeftOut}, pack(left_out_));
  if (own_liveness_ != Liveness::present) {
    contact.link.post_copy(departure(host_.rank(), own_liveness_), own_report());
  }
  contact.link.send();
}

bool ControlPlane::advance() {
  bool moved = false;
  for (Contact& contact : contacts_) {
    if (!contact.link.is_ready()) continue;
    moved |= contact.link.receive(contact);
    contact.link.send();
    if (!contact.link.closed() || !contact.binding) continue;
    if (contact.link.lost()) {
      note_unreachable(contact.peer);
    } else if (note(contact.peer, Liveness::died)) {
      spread(departure(contact.peer, Liveness::died), "");
    }
  }
  contacts_.remove_if([&](const Contact& contact) {
    return contact.link.closed() && &contact != peers_[contact.peer].called;
  });
  return moved;
}

bool ControlPlane::is_ready() {
  return std::ranges::any_of(contacts_, [](Contact& contact) { return contact.link.is_ready(); });
}

void ControlPlane::gossip() {
  gossip_.beat();
  if (own_liveness_ != Liveness::present) return;
  for (Contact& contact : contacts_) {
    if (!contact.gossips || !contact.link.attached() || contact.unanswered == kMostUnanswered ||
        peers_[contact.peer].peer_state.liveness != Liveness::present) {
      continue;
    }
    ++contact.unanswered;
    contact.link.post_copy({kGossip}, gossip_.news_since(contact.told));
    contact.link.send();
  }
}

bool ControlPlane::Contact::take(const Frame& frame, std::span<std::byte> payload) {
  const std::string_view text(reinterpret_cast<const char*>(payload.data()), payload.size());
  switch (frame.kind) {
    case kGreeting:
      return binding = true;
    case kFailure: {
      const auto error = unpack_error(text, static_cast<int>(control_plane.peers_.size()));
      if (error) control_plane.fail(*error);
      return error.has_value();
    }
    case kDeparture:
      return control_plane.take_departure(frame, text);
    case kQuestion:
      link.post_copy({kReport}, control_plane.own_report());
      return true;
    case kReport:
      control_plane.peers_[peer].asked = false;
      return control_plane.take_report(peer, text);
    case kGossip:
      unanswered = 0;
      return control_plane.gossip_.hear(text);
    case kBallot:
      return control_plane.take_ballot(peer, text);
    case kLeftOut: {
      std::string_view rest = text;
      const auto left_out = unpack<RankSet>(rest);
      if (left_out) control_plane.announce(*left_out);
      return left_out.has_value();
    }
    case kSubgroupQuestion: {
      std::string list;
      for (const int rank : control_plane.host_.subgroup_notice(control_plane.host_.rank()).get()) {
        list += pack(static_cast<uint16_t>(rank));
      }
      link.post_copy({kSubgroup}, list);
      return true;
    }
    case kSubgroup:
      return control_plane.take_subgroup(peer, text);
    default:
      return false;
  }
}

void ControlPlane::publish(const CallHeader& call_header, std::string_view refusal) {
  own_.call_header = call_header;
  own_.refusal = refusal.substr(0, kMostRefusal);
}

std::string ControlPlane::own_report() const {
  const RecorderState& recorder_state = host_.window(host_.rank()).recorder_state;
  ReportedCalls calls{};
  std::ranges::copy(notable_calls(recorder_state), calls.begin());
  return pack(recorder_state.finished.load()) + pack(calls) + pack(own_.call_header) +
         pack(now() - attended_ < 10 * kTick ? 'y' : 'n') + own_.refusal;
}

bool ControlPlane::take_report(int peer, std::string_view payload) {
  const auto finished = unpack<uint64_t>(payload);
  const auto calls = unpack<ReportedCalls>(payload);
  const auto call_header = unpack<CallHeader>(payload);
  const auto attending = unpack<char>(payload);
  if (!finished || !calls || !call_header || !attending || payload.size() > kMostRefusal)
    return false;
  PeerState& peer_state = peers_[peer].peer_state;
  // Its last words may have overtaken this, by another way.
  if (peer_state.liveness == Liveness::left || peer_state.liveness == Liveness::exited) return true;
  peer_state.report = {*finished,
                       {calls->begin(), std::ranges::find(*calls, CallWords{})},
                       *call_header,
                       *attending == 'y',
                       std::string(payload)};
  peer_state.reported = now();
  return true;
}

bool ControlPlane::take_departure(const Frame& frame, std::string_view payload) {
  const auto way = static_cast<Liveness>(frame.value);
  if (frame.target >= peers_.size() || way < Liveness::left || way > Liveness::died) return false;
  const auto rank = static_cast<int>(frame.target);
  if (way != Liveness::died && !take_report(rank, payload)) return false;
  if (note(rank, way)) spread(frame, std::string(payload));
  return true;
}

// Says whether that is news. A rank's own word beats a neighbour's, and that beats a guess.
bool ControlPlane::note(int peer, Liveness way) {
  PeerState& peer_state = peers_[peer].peer_state;
  const bool first = peer_state.liveness == Liveness::present;
  if (peer == host_.rank() ||
      (!first && (peer_state.liveness < Liveness::died || way >= peer_state.liveness))) {
    return false;
  }
  if (first) peer_state.since = now();
  peer_state.liveness = way;
  gossip_.note(peer, way);
  return true;
}

void ControlPlane::spread(const Frame& frame, const std::string& payload) {
  for (Contact& contact : contacts_) {
    if (!contact.link.attached()) continue;
    contact.link.post_copy(frame, payload);
    contact.link.send();
  }
}

void ControlPlane::ask(int peer) {
  Peer& known = peers_[peer];
  if (known.peer_state.liveness != Liveness::present || std::exchange(known.asked, true)) return;
  connect(peer);
  known.called->link.post({kQuestion});
  known.called->link.send();
}

std::vector<int> ControlPlane::ask_subgroup(int peer) {
  Peer& known = peers_[peer];
  if (known.peer_state.liveness == Liveness::present &&
      !std::exchange(known.asked_for_subgroup, true)) {
    connect(peer);
    known.called->link.post({kSubgroupQuestion});
    known.called->link.send();
  }
  return now() < known.subgroup_lapses ? known.subgroup : std::vector<int>();
}

bool ControlPlane::take_subgroup(int peer, std::string_view payload) {
  std::vector<int> ranks;
  while (const auto rank = unpack<uint16_t>(payload)) {
    if (*rank >= peers_.size()) return false;
    ranks.push_back(*rank);
  }
  Peer& known = peers_[peer];
  known.asked_for_subgroup = false;
  known.subgroup = std::move(ranks);
  known.subgroup_lapses = now() + SubgroupNotice::kHoldsFor;
  return payload.empty();
}

void ControlPlane::note_refusal(int peer) {
  peers_[peer].refuses = true;
  note_unreachable(peer);
}

void ControlPlane::cast(const Ballot& ballot) {
  ballot_ = pack(ballot);
  spread({kBallot}, ballot_);
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (!host_.has(peer)) connect(peer);
  }
}

bool ControlPlane::take_ballot(int peer, std::string_view payload) {
  const auto ballot = unpack<Ballot>(payload);
  if (!ballot || ballot->stage > Ballot::Stage::withdrawn) return false;
  // Two ranks may have two links, of which one lags.
  if (ballot->number > peers_[peer].ballot.number) peers_[peer].ballot = *ballot;
  return true;
}

void ControlPlane::read_ballots(Ballots& ballots) const {
  ballots.left_out = left_out_;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (host_.has(rank)) continue;
    const Peer& peer = peers_[rank];
    const Liveness liveness = peer.peer_state.liveness;
    const bool said_goodbye = liveness == Liveness::left || liveness == Liveness::exited;
    // A goodbye is passed on, and so may overtake the last ballot on the direct link.
    const bool all_is_heard = peer.ballot.stage == Ballot::Stage::absent ||
                              (peer.called != nullptr && peer.called->link.closed());
    ballots.latest[rank] = peer.ballot;
    ballots.ended[rank] =
        peer.refuses || liveness == Liveness::died || (said_goodbye && all_is_heard);
  }
}

// It is passed on at once, so it arrives before the goodbye of any rank that knew it.
void ControlPlane::announce(const RankSet& left_out) {
  if ((left_out & ~left_out_).none()) return;
  left_out_ |= left_out;
  spread({kLeftOut}, pack(left_out_));
}

void ControlPlane::fail(const Error& error) {
  if (!failure_.empty()) return;
  // The others first: once this host knows, its processes may exit.
  const bool told = if_memory_allows([&] {
    failure_ = pack(host_.failure().value_or(error));
    spread({kFailure}, failure_);
  });
  if (!told) failure_.clear();  // the next call tries again
  host_.fail(error);
}

size_t ControlPlane::unconfirmed() const {
  size_t bytes = 0;
  for (const Contact& contact : contacts_) bytes += contact.link.unconfirmed();
  return bytes;
}

bool ControlPlane::say_goodbye(Liveness way) {
  if (own_liveness_ != Liveness::present) return false;
  if (const std::optional<Error> failure = host_.failure()) fail(*failure);
  own_liveness_ = way;
  spread(departure(host_.rank(), way), own_report());
  return true;
}

}  // namespace tutti
