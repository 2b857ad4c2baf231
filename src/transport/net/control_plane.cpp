#include "transport/net/control_plane.hpp"

#include "base/packing.hpp"

namespace tutti {
namespace {

using std::chrono::milliseconds;
using Occasion = NewsRelay::Occasion;

enum Kind : uint32_t {
  kGreeting,
  kNeighbour,  // the sender wants news over this link
  kFailure,
  kNews,
  kQuestion,
  kReport,
  kSubgroupQuestion,
  kSubgroup,
};

static_assert(NewsRelay::kMostBatchBytes <= Link::kMostPayload);

// The editions of a departure: a rank's own word beats its neighbour's.
constexpr uint64_t kSeenByNeighbour = 1;
constexpr uint64_t kOwnWord = 2;

constexpr milliseconds kLeastSettlingTime{100};
constexpr milliseconds kReportIsFreshFor{50};
// In rounds, after the last ballot or roll call. Each round doubles the stretch that is bridged.
constexpr int kMendRingFor = 24;

bool said_goodbye(Liveness way) { return way == Liveness::left || way == Liveness::exited; }

}  // namespace

ControlPlane::ControlPlane(Host& host, const Hosts& hosts, std::function<void(int)> dial)
    : host_(host),
      hosts_(hosts),
      rank_(host.rank()),
      dial_(std::move(dial)),
      peers_(hosts.by_rank().size()),
      relay_(size()),
      gossip_(host, relay_, size()) {}

// Links

std::vector<int> ControlPlane::neighbours_of(const Hosts& hosts, int rank) {
  const int next = hosts.successor_of(rank);
  if (rank == 0) return {next};
  const int parent = hosts.parent_of(rank);
  if (parent == next || hosts.successor_of(parent) == rank) return {next};
  return {next, parent};
}

ControlPlane::Contact& ControlPlane::connect(int peer) {
  if (peers_[peer].called == nullptr) {
    peers_[peer].called = &contacts_.emplace_back(*this, peer);
    dial_(peer);
  }
  return *peers_[peer].called;
}

void ControlPlane::make_neighbour(int peer) {
  Contact& contact = connect(peer);
  if (contact.neighbour_since) return;
  contact.link.post({kNeighbour});
  contact.link.send();
  contact.neighbour_since = now();
}

bool ControlPlane::is_connected(int peer) const {
  return peers_[peer].called != nullptr && peers_[peer].called->binding;
}

void ControlPlane::attach(int peer, bool dialled, std::unique_ptr<Wire> wire) {
  Contact& contact = dialled ? *peers_[peer].called : contacts_.emplace_back(*this, peer);
  contact.link.attach(std::move(wire));
  contact.binding = dialled;
  contact.link.post({kGreeting});
  if (!failure_.empty()) contact.link.post_copy({kFailure}, failure_);
  if (own_liveness_ != Liveness::present) tell_of_departure(contact);
  contact.link.send();
}

bool ControlPlane::has_ended(int peer) const {
  const Liveness liveness = peers_[peer].state.liveness;
  return liveness == Liveness::died || said_goodbye(liveness);
}

// The ring is whole if every rank that answers has a link to the next one that does.
void ControlPlane::mend_ring() {
  const Time time = now();
  if (time >= mends_ring_until_ || own_liveness_ != Liveness::present ||
      peers_[rank_].ballot.stage >= Ballot::Stage::committed) {
    mends_ring_until_ = Time::min();
    return;
  }
  int silent = 0;
  int called = 0;
  for (int peer = hosts_.successor_of(rank_); peer != rank_; peer = hosts_.successor_of(peer)) {
    const Contact* contact = peers_[peer].called;
    if (has_ended(peer) || peers_[peer].refuses_since ||
        (contact != nullptr && contact->link.closed())) {
      continue;
    }
    if (contact == nullptr || !contact->neighbour_since) {
      make_neighbour(peer);
      if (++called >= silent) return;
      continue;
    }
    const std::optional<Time> awaited =
        contact->link.attached() ? contact->told.awaited_since() : contact->neighbour_since;
    if (!awaited || time - *awaited < round_time(size())) return;
    ++silent;
  }
}

// Passing news on

void ControlPlane::tell(Topic topic, std::string_view text) {
  relay_.publish({topic, rank_, relay_.edition(topic, rank_) + 1, now(), text});
}

// A rank that is said to have died may only have lost one link, and must hear that it is out.
bool ControlPlane::wants_news(const Contact& contact) const {
  return contact.neighbour_since && contact.link.attached() && !contact.link.closed() &&
         !said_goodbye(peers_[contact.peer].state.liveness);
}

void ControlPlane::relay(Occasion occasion) {
  const Time time = now();
  for (Contact& contact : contacts_) {
    if (!wants_news(contact)) continue;
    while (std::optional<std::string> batch = relay_.take_batch(contact.told, time, occasion)) {
      contact.link.post_copy({kNews}, std::move(*batch));
      if (occasion != Occasion::at_once) break;
    }
    contact.link.send();
  }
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
      relay_.publish(
          {Topic::departure, contact.peer, kSeenByNeighbour, now(), pack(Liveness::died)});
    }
  }
  contacts_.remove_if([&](const Contact& contact) {
    return contact.link.closed() && &contact != peers_[contact.peer].called;
  });
  mend_ring();
  relay(Occasion::any);
  return moved;
}

bool ControlPlane::is_ready() {
  return std::ranges::any_of(contacts_, [](Contact& contact) { return contact.link.is_ready(); });
}

Time ControlPlane::next_due() const {
  Time due = mends_ring_until_ != Time::min() ? now() + round_time(size()) / 4 : Time::max();
  for (const Contact& contact : contacts_) {
    if (!wants_news(contact)) continue;
    due = std::min(due, relay_.next_due(contact.told));
  }
  return due;
}

void ControlPlane::beat() {
  gossip_.beat();
  if (own_liveness_ == Liveness::present) relay(Occasion::beat);
}

Clock::duration ControlPlane::settling_time() const {
  return kLeastSettlingTime +
         2 * std::bit_width(static_cast<unsigned>(hosts_.count())) * NewsRelay::gap(size());
}

// Hearing

bool ControlPlane::Contact::take(const Frame& frame, std::span<std::byte> payload) {
  const std::string_view text(reinterpret_cast<const char*>(payload.data()), payload.size());
  switch (frame.kind) {
    case kGreeting:
      return binding = true;
    case kNeighbour:
      if (!neighbour_since) neighbour_since = now();
      return true;
    case kFailure: {
      const auto error = unpack_error(text, control_plane.size());
      if (error) control_plane.fail(*error);
      return error.has_value();
    }
    case kNews:
      return control_plane.relay_.hear(told, text, now(),
                                       std::bind_front(&ControlPlane::take_item, &control_plane));
    case kQuestion:
      link.post_copy({kReport}, control_plane.own_report());
      return true;
    case kReport:
      control_plane.peers_[peer].asked = false;
      return control_plane.take_report(peer, text, now());
    case kSubgroupQuestion: {
      std::string list;
      for (const int rank : control_plane.host_.subgroup_notice(control_plane.rank_).get()) {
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

bool ControlPlane::take_item(const NewsRelay::Item& item) {
  // A rank has the latest edition of all that it has said, so that can be no news to it.
  if (item.rank == rank_ && item.topic != Topic::roll_call && item.topic != Topic::departure) {
    return false;
  }
  switch (item.topic) {
    case Topic::status:
      return gossip_.hear(item);
    case Topic::departure:
      return take_departure(item);
    case Topic::roll_call:
      answer_roll_call();
      return true;
    case Topic::report:
      peers_[item.rank].state.relayed = item.time;
      return take_report(item.rank, item.text, item.time);
    case Topic::ballot:
      return take_ballot(item);
    case Topic::exclusion:
      return peers_[item.rank].knows_it_is_out = true;
  }
  return false;
}

// Reports

void ControlPlane::publish(const CallHeader& call_header, std::string_view refusal) {
  call_header_ = call_header;
  refusal_ = refusal.substr(0, Report::kMostRefusal);
  // Those who called the roll must not go on blaming this rank for being late.
  if (std::exchange(reports_next_call_, false)) [[unlikely]] {
    tell(Topic::report, own_report());
    relay(Occasion::at_once);
  }
}

std::string ControlPlane::own_report() const {
  const RecorderState& state = host_.window(rank_).recorder_state;
  const uint64_t finished = state.finished.load();
  const bool attending =
      finished < call_header_.sequence && state.attended_since(now() - 10 * kTick);
  return Report{finished, notable_calls(state), call_header_, attending, refusal_}.encode();
}

bool ControlPlane::take_report(int peer, std::string_view bytes, Time time) {
  std::optional<Report> report = Report::decode(bytes);
  if (!report) return false;
  PeerState& state = peers_[peer].state;
  // A later one, or its last words, may have overtaken this by another way.
  const auto progress = [](const Report& one) {
    return std::pair(one.call_header.sequence, one.finished);
  };
  if (said_goodbye(state.liveness) || (state.report && progress(*report) < progress(*state.report)))
    return true;
  if (report->attending) state.attended = std::max(state.attended, time);
  state.report = std::make_shared<const Report>(std::move(*report));
  state.reported = std::max(state.reported, time);
  return true;
}

void ControlPlane::ask(int peer) {
  Peer& known = peers_[peer];
  if (known.state.liveness != Liveness::present || known.asked ||
      now() - kReportIsFreshFor < known.state.reported) {
    return;
  }
  Link& link = connect(peer).link;
  link.post({kQuestion});
  link.send();
  known.asked = true;
}

bool ControlPlane::call_roll(Time since) {
  const Time time = now();
  if (last_roll_call_ >= since || time - round_time(size()) < last_roll_call_) return false;
  relay_.publish({Topic::roll_call, 0, relay_.edition(Topic::roll_call, 0) + 1, time, {}});
  answer_roll_call();
  return true;
}

void ControlPlane::answer_roll_call() {
  last_roll_call_ = now();
  mends_ring_until_ = last_roll_call_ + kMendRingFor * round_time(size());
  reports_next_call_ = true;
  tell(Topic::report, own_report());
}

// Departures and failures

bool ControlPlane::take_departure(const NewsRelay::Item& item) {
  std::string_view text = item.text;
  const Liveness way = unpack<Liveness>(text).value_or(Liveness::present);
  if (way != Liveness::died && !(said_goodbye(way) && take_report(item.rank, text, item.time))) {
    return false;
  }
  note(item.rank, way);
  return true;
}

// Says whether that is news. A rank's own word beats a neighbour's, and that beats a guess.
bool ControlPlane::note(int peer, Liveness way) {
  PeerState& state = peers_[peer].state;
  const bool first = state.liveness == Liveness::present;
  if (peer == rank_ || (!first && (state.liveness < Liveness::died || way >= state.liveness))) {
    return false;
  }
  if (first) state.since = now();
  state.liveness = way;
  gossip_.note(peer, way);
  return true;
}

void ControlPlane::note_refusal(int peer) {
  if (!peers_[peer].refuses_since) peers_[peer].refuses_since = now();
  note_unreachable(peer);
}

// It goes out at once and on every link, so it arrives before the goodbye of any rank that knew it.
void ControlPlane::fail(const Error& error) {
  if (!failure_.empty()) return;
  // The others first: once this host knows, its processes may exit.
  const bool told = if_memory_allows([&] {
    failure_ = pack(host_.failure().value_or(error));
    for (Contact& contact : contacts_) {
      if (!contact.link.attached()) continue;
      contact.link.post_copy({kFailure}, failure_);
      contact.link.send();
    }
  });
  if (!told) failure_.clear();  // the next call tries again
  host_.fail(error);
}

void ControlPlane::tell_of_departure(Contact& contact) {
  contact.link.post_copy({kNews}, relay_.batch_about(rank_, now()));
  contact.link.send();
}

bool ControlPlane::say_goodbye(Liveness way) {
  if (own_liveness_ != Liveness::present) return false;
  if (const std::optional<Error> failure = host_.failure()) fail(*failure);
  own_liveness_ = way;
  relay_.publish({Topic::departure, rank_, kOwnWord, now(), pack(way) + own_report()});
  relay(Occasion::at_once);
  for (Contact& contact : contacts_) {
    if (!contact.neighbour_since && contact.link.attached()) tell_of_departure(contact);
  }
  return true;
}

size_t ControlPlane::unconfirmed() const {
  size_t bytes = 0;
  for (const Contact& contact : contacts_) bytes += contact.link.unconfirmed();
  return bytes;
}

// Making communicators

std::vector<int> ControlPlane::ask_subgroup(int peer) {
  Peer& known = peers_[peer];
  if (known.state.liveness == Liveness::present && !std::exchange(known.asked_for_subgroup, true)) {
    Link& link = connect(peer).link;
    link.post({kSubgroupQuestion});
    link.send();
  }
  return now() < known.subgroup_lapses ? known.subgroup : std::vector<int>();
}

bool ControlPlane::take_subgroup(int peer, std::string_view bytes) {
  std::vector<int> ranks;
  while (const auto rank = unpack<uint16_t>(bytes)) {
    if (*rank >= size()) return false;
    ranks.push_back(*rank);
  }
  Peer& known = peers_[peer];
  known.asked_for_subgroup = false;
  known.subgroup = std::move(ranks);
  known.subgroup_lapses = now() + SubgroupNotice::kHoldsFor;
  return bytes.empty();
}

void ControlPlane::cast(const Ballot& ballot) {
  peers_[rank_].ballot = ballot;
  mends_ring_until_ = now() + kMendRingFor * round_time(size());
  tell(Topic::ballot, ballot.encode(size()));
  // The caller may exit as soon as it has cast its last.
  relay(ballot.stage >= Ballot::Stage::committed ? Occasion::at_once : Occasion::any);
}

bool ControlPlane::take_ballot(const NewsRelay::Item& item) {
  const std::optional<Ballot> ballot = Ballot::decode(item.text, size());
  if (!ballot) return false;
  peers_[item.rank].ballot = *ballot;
  if (ballot->stage < Ballot::Stage::committed) {
    mends_ring_until_ = now() + kMendRingFor * round_time(size());
  }
  if (ballot->out[rank_] && left_out_.none()) {
    left_out_ = ballot->out;
    // This host first. Otherwise a cut could leave the rank counted for one side, and not against
    // the other, so that both had a majority.
    host_.has_conceded(rank_) = true;
    tell(Topic::exclusion, {});
  }
  return true;
}

void ControlPlane::read_ballots(Ballots& ballots) const {
  const Time settled = now() - settling_time();
  ballots.left_out = left_out_;
  for (int rank = 0; rank < size(); ++rank) {
    if (host_.has(rank)) continue;
    const Peer& peer = peers_[rank];
    ballots.latest[rank] = peer.ballot;
    ballots.ended[rank] = said_goodbye(peer.state.liveness);
    ballots.cut_off[rank] = peer.state.liveness == Liveness::died ||
                            (peer.refuses_since && *peer.refuses_since <= settled);
    ballots.conceded[rank] = peer.knows_it_is_out;
  }
}

}  // namespace tutti
