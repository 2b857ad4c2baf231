#include "comm/health/hang_diagnosis.hpp"

#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

// In seconds.
constexpr double kAskAfter = 0.1;
constexpr double kAnswerWithin = 0.25;

}  // namespace

HangDiagnosis::HangDiagnosis(const HealthCheck& health, Operation& operation, const Engine& engine)
    : health_(health), fabric_(health.fabric()), operation_(operation), engine_(engine) {}

HangDiagnosis::~HangDiagnosis() = default;

std::vector<int> HangDiagnosis::ranks_where(const std::function<bool(int)>& is) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (rank != fabric_.rank() && is(rank)) ranks.push_back(rank);
  }
  return ranks;
}

void HangDiagnosis::ask(int rank) const {
  if (rank != fabric_.rank()) fabric_.network()->ask(rank);
}

bool HangDiagnosis::has_answered(int rank) const {
  return operation_.diagnosis_since && peer_states_[rank].reported >= *operation_.diagnosis_since;
}

bool HangDiagnosis::has_begun(int rank) const {
  if (fabric_.host().has(rank)) return engine_.has_posted(rank);
  const std::optional<Report>& report = peer_states_[rank].report;
  return report && report->call_header.sequence >= engine_.sequence();
}

// It is known not to have begun the call.
bool HangDiagnosis::is_behind(int rank) const {
  return (fabric_.host().has(rank) || has_answered(rank)) && !has_begun(rank);
}

bool HangDiagnosis::has_finished(int rank) const {
  if (fabric_.host().has(rank))
    return fabric_.host().window(rank).recorder_state.finished >= engine_.sequence();
  const std::optional<Report>& report = peer_states_[rank].report;
  return report && report->finished >= engine_.sequence();
}

// It has gone from another host without a last report, perhaps after doing its part.
bool HangDiagnosis::vanished(int rank) const {
  return health_.liveness(rank) >= Liveness::died && !fabric_.host().has(rank) &&
         !has_finished(rank);
}

std::vector<int> HangDiagnosis::lost() const {
  // No rank finishes before all have begun, nor before all are through an unplaced program.
  const bool none_can_have_finished = engine_.has_remote_access() || !ranks_where([&](int rank) {
                                                                        return is_behind(rank);
                                                                      }).empty();
  return ranks_where([&](int rank) {
    if (health_.liveness(rank) == Liveness::present) return false;
    if (fabric_.transfers()->is_cut_off(rank)) return true;
    return vanished(rank) ? none_can_have_finished : !has_finished(rank);
  });
}

std::vector<int> HangDiagnosis::awaited() const {
  return engine_.awaited() != Host::kAnyone ? std::vector{engine_.awaited()}
                                            : fabric_.transfers()->awaited();
}

// The likeliest kind that there are any of.
std::vector<int> HangDiagnosis::stragglers() const {
  const auto unfinished = [&](const std::function<bool(int)>& is) {
    return ranks_where([&](int rank) {
      return health_.liveness(rank) == Liveness::present && !has_finished(rank) && is(rank);
    });
  };
  std::vector<int> ranks = unfinished([&](int rank) { return is_behind(rank); });
  if (ranks.empty()) ranks = unfinished([&](int rank) { return !has_answered(rank); });
  if (ranks.empty()) {
    ranks = unfinished(
        [&](int rank) { return !peer_states_[rank].report.value_or(Report()).attending; });
  }
  if (ranks.empty()) ranks = awaited();
  if (ranks.empty()) ranks.push_back(fabric_.rank());
  std::ranges::sort(ranks);
  return ranks;
}

std::vector<CallSignature> HangDiagnosis::call_signatures() const {
  std::vector<CallSignature> call_signatures = posted_signatures(engine_, fabric_.host().ranks());
  const std::optional<Transfers::Mismatch>& stamp_mismatch = fabric_.transfers()->stamp_mismatch();
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (fabric_.host().has(rank)) continue;
    const std::optional<Report>& report = peer_states_[rank].report;
    if (report && report->call_header.sequence == engine_.sequence()) {
      const CallHeader& theirs = report->call_header;
      call_signatures.push_back(
          {rank, theirs.signature, theirs.count, theirs.digests, report->refusal});
    } else if (stamp_mismatch && stamp_mismatch->peer == rank) {
      const CallHeader& theirs = stamp_mismatch->theirs.call;
      call_signatures.push_back(
          {rank, theirs.signature, theirs.count, theirs.digests, "had its call refused."});
    }
  }
  std::ranges::sort(call_signatures, {}, &CallSignature::rank);
  return call_signatures;
}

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

void HangDiagnosis::check() {
  check_lengths();
  fabric_.network()->attend();
  const double stalled = health_.seconds_stalled(operation_, engine_.progress());
  if (stalled == 0) {
    operation_.diagnosis_since.reset();
    return;
  }
  peer_states_.resize(fabric_.size());
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    peer_states_[rank] = fabric_.network()->peer_state(rank);
  }

  const std::optional<Error> mismatch = find_mismatch(call_signatures());
  const std::vector<int> gone = lost();
  const bool is_late = stalled >= std::max(kAskAfter, health_.timeout() - kAnswerWithin) ||
                       stalled >= health_.timeout();
  if (gone.empty() &&
      (mismatch || is_late || !ranks_where([&](int r) { return vanished(r); }).empty())) {
    if (!operation_.diagnosis_since) operation_.diagnosis_since = now();
    for (int rank = 0; rank < fabric_.size(); ++rank) ask(rank);
  } else if (stalled >= kAskAfter) {
    ask((fabric_.rank() + 1) % fabric_.size());
    if (const std::vector<int> ranks = awaited(); !ranks.empty()) ask(ranks.front());
  }
  const bool is_over = operation_.diagnosis_since &&
                       seconds_between(*operation_.diagnosis_since, now()) >= kAnswerWithin;

  // Those who disagree wait for the rest, so that the minority gets the blame. A rank that was
  // refused may well leave at once; its header tells the better story.
  const bool all_have_begun = ranks_where([&](int rank) { return !has_begun(rank); }).empty();
  if (mismatch && (is_over || all_have_begun || !gone.empty())) throw Error(*mismatch);
  health_.check_present(gone);
  if (stalled < health_.timeout() || mismatch) return;
  if (is_over || ranks_where([&](int rank) { return !has_answered(rank); }).empty()) {
    health_.fail_timeout(operation_, stragglers());
  }
}

}  // namespace tutti
