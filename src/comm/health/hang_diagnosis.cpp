#include "comm/health/hang_diagnosis.hpp"

#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

// In seconds.
constexpr double kAskAfter = 0.1;
constexpr double kAnswerWithin = 0.25;
constexpr double kLongestRollCall = 5;

}  // namespace

HangDiagnosis::HangDiagnosis(const HealthCheck& health, Operation& operation, const Engine& engine)
    : health_(health), fabric_(health.fabric()), operation_(operation), engine_(engine) {}

HangDiagnosis::~HangDiagnosis() = default;

// What is known of each rank

std::vector<int> HangDiagnosis::ranks_where(const std::function<bool(int)>& is) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (rank != fabric_.rank() && is(rank)) ranks.push_back(rank);
  }
  return ranks;
}

bool HangDiagnosis::has_answered(int rank) const {
  return operation_.diagnosis_since && peers_[rank].reported >= *operation_.diagnosis_since;
}

bool HangDiagnosis::has_begun(int rank) const {
  if (fabric_.host().has(rank)) return engine_.has_posted(rank);
  const auto& report = peers_[rank].report;
  return report && report->call_header.sequence >= engine_.sequence();
}

// It is known not to have begun the call.
bool HangDiagnosis::is_behind(int rank) const {
  return (fabric_.host().has(rank) || has_answered(rank)) && !has_begun(rank);
}

// It is waiting too, in this call or in an earlier one, so the fault is another's.
bool HangDiagnosis::is_attending(int rank) const {
  if (fabric_.host().has(rank)) return health_.is_attending(rank, operation_);
  if (!has_answered(rank)) return false;
  // On a busy machine its driver may not have had a core just before its last report.
  return has_begun(rank) ? peers_[rank].attended >= operation_.diagnosis_since
                         : peers_[rank].report->attending;
}

bool HangDiagnosis::has_finished(int rank) const {
  if (fabric_.host().has(rank))
    return fabric_.host().window(rank).recorder_state.finished >= engine_.sequence();
  const auto& report = peers_[rank].report;
  return report && report->finished >= engine_.sequence();
}

// It has gone from another host without a last report, perhaps after doing its part.
bool HangDiagnosis::vanished(int rank) const {
  return health_.liveness(rank) >= Liveness::died && !fabric_.host().has(rank) &&
         !has_finished(rank);
}

std::vector<int> HangDiagnosis::lost() const {
  // No rank finishes before all have begun, nor before all are through an unplaced program.
  const bool none_can_have_finished =
      engine_.has_remote_access() ||
      !ranks_where(std::bind_front(&HangDiagnosis::is_behind, this)).empty();
  return ranks_where([&](int rank) {
    if (health_.liveness(rank) == Liveness::present) return false;
    if (fabric_.transfers()->is_cut_off(rank)) return true;
    return vanished(rank) ? none_can_have_finished : !has_finished(rank);
  });
}

std::vector<CallSignature> HangDiagnosis::call_signatures() const {
  std::vector<CallSignature> posted = posted_signatures(engine_, fabric_.host().ranks());
  const std::optional<Transfers::Mismatch>& stamp_mismatch = fabric_.transfers()->stamp_mismatch();
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (fabric_.host().has(rank)) continue;
    const auto& report = peers_[rank].report;
    if (report && report->call_header.sequence == engine_.sequence()) {
      const CallHeader& theirs = report->call_header;
      posted.push_back({rank, theirs.signature, theirs.count, theirs.digests, report->refusal});
    } else if (stamp_mismatch && stamp_mismatch->peer == rank) {
      const CallHeader& theirs = stamp_mismatch->theirs.call;
      posted.push_back(
          {rank, theirs.signature, theirs.count, theirs.digests, "had its call refused."});
    }
  }
  std::ranges::sort(posted, {}, &CallSignature::rank);
  return posted;
}

// Asking

void HangDiagnosis::ask_neighbours() const {
  const auto ask = [&](int rank) {
    if (!fabric_.host().has(rank)) fabric_.network()->ask(rank);
  };
  ask(fabric_.peer_table().hosts.successor_of(fabric_.rank()));
  if (engine_.awaited() != Host::kAnyone) return ask(engine_.awaited());
  if (const std::vector<int> ranks = fabric_.transfers()->awaited(); !ranks.empty()) ask(ranks[0]);
}

// It is called again and again, but ever more seldom.
void HangDiagnosis::call_roll() {
  const Time time = now();
  const Time since = operation_.diagnosis_since.value_or(time);
  operation_.diagnosis_since = since;
  fabric_.network()->call_roll(since + (time - since) / 2);
}

bool HangDiagnosis::answers_have_stopped() {
  if (!operation_.diagnosis_since) return false;
  const size_t answers = ranks_where(std::bind_front(&HangDiagnosis::has_answered, this)).size();
  const std::chrono::duration<double> round = ControlPlane::round_time(fabric_.size());
  return std::cmp_equal(answers + 1, fabric_.size()) ||
         operation_.answers.seconds_at(answers, now()) >=
             std::max(kAnswerWithin, 4 * round.count());
}

// Blaming

void HangDiagnosis::check_lengths() const {
  const std::optional<Transfers::Mismatch>& stamp_mismatch = fabric_.transfers()->stamp_mismatch();
  if (!stamp_mismatch) return;
  const auto& [peer, theirs, ours] = *stamp_mismatch;
  if (theirs.call.sequence != ours.call.sequence) {
    throw Error(TUTTI_ERROR_PROGRAM,
                fmt::format("rank {} sent data for call #{} to rank {}, which is in call #{}. Run "
                            "the programs through the checker.",
                            peer, theirs.call.sequence, fabric_.rank(), ours.call.sequence),
                peer);
  }
  if (theirs.call == ours.call) {
    fail_pair(operation_.call, peer, theirs.bytes, fabric_.rank(), ours.bytes, peer);
  }
}

std::vector<int> HangDiagnosis::suspects_where(const std::function<bool(int)>& is) const {
  return ranks_where([&](int rank) {
    return health_.liveness(rank) == Liveness::present && !has_finished(rank) &&
           !is_attending(rank) && is(rank);
  });
}

// The surest evidence comes first. `is_over`: no more is to be expected.
void HangDiagnosis::check_timeout(bool is_over) const {
  const auto blame = [&](const std::function<bool(int)>& is) {
    const std::vector<int> ranks = suspects_where(is);
    if (!ranks.empty()) health_.fail_timeout(operation_, ranks);
  };
  blame(std::bind_front(&HangDiagnosis::is_behind, this));
  if (!is_over) return;

  const Hosts& hosts = fabric_.peer_table().hosts;
  // The answer to a question takes a shorter way, and so says nothing of how late the others' are.
  const auto answered_roll_call = [&](int rank) {
    return peers_[rank].relayed >= operation_.diagnosis_since;
  };
  const auto host_answers = [&](int rank) {
    return fabric_.host().has(rank) ||
           std::ranges::any_of(hosts.ranks(hosts.of(rank)), answered_roll_call);
  };
  blame([&](int rank) { return !has_answered(rank) && host_answers(rank); });
  // Whole hosts are silent. Any of their ranks may be late, or the network may be at fault.
  const std::vector<int> silent = suspects_where([&](int rank) { return !has_answered(rank); });
  const auto was_waiting = [&](int rank) {
    return has_begun(rank) && peers_[rank].report->attending;
  };
  if (silent.size() == 1 && !was_waiting(silent[0])) health_.fail_timeout(operation_, silent);
  if (!silent.empty()) health_.fail_for_silence(operation_, silent);
  blame([](int) { return true; });
  health_.fail_without_culprit(operation_);
}

void HangDiagnosis::check() {
  check_lengths();
  const double stalled = health_.seconds_stalled(operation_, engine_.progress());
  if (stalled == 0) {
    operation_.diagnosis_since.reset();
    operation_.answers.stop();
    return;
  }
  peers_ = fabric_.network()->peer_states();

  const std::optional<Error> mismatch = find_mismatch(call_signatures());
  const std::vector<int> gone = lost();
  const double timeout = health_.timeout();
  const double lead = std::clamp(timeout / 2, kAnswerWithin, kLongestRollCall);
  const bool is_late = stalled >= std::min(timeout, std::max(kAskAfter, timeout - lead));
  if (gone.empty() && (mismatch || is_late ||
                       !ranks_where(std::bind_front(&HangDiagnosis::vanished, this)).empty())) {
    call_roll();
  }
  if (stalled >= kAskAfter) ask_neighbours();
  const bool is_over = answers_have_stopped();

  // Those who disagree wait for the rest, so that the minority gets the blame. A rank that was
  // refused may well leave at once; its header tells the better story.
  const bool all_have_begun = ranks_where([&](int rank) { return !has_begun(rank); }).empty();
  const bool has_waited =
      is_over && seconds_between(*operation_.diagnosis_since, now()) >= kAnswerWithin;
  if (mismatch && (has_waited || all_have_begun || !gone.empty())) throw Error(*mismatch);
  health_.check_present(gone);
  if (stalled >= timeout && !mismatch) check_timeout(is_over);
}

}  // namespace tutti
