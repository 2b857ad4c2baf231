#include "comm/health/health.hpp"

#include "comm/calls/agreement.hpp"
#include "comm/health/hang_diagnosis.hpp"
#include "comm/recorder/history.hpp"
#include "transport/net/network.hpp"

namespace tutti {
namespace {

// Ranks that disagree wait this long for the rest, so that the minority gets the blame.
constexpr double kAwaitMajority = 0.1;
// A rank on another host that has not answered for this long is called silent.
constexpr double kSilentAfter = 0.2;
// A waiting driver looks at its call every tick.
constexpr double kLeastAttendance = 0.05;

}  // namespace

std::string name_of(const Operation& operation) {
  const char* kind = name_of(operation.call.kind);
  return operation.sequence == 0 ? kind : fmt::format("{} #{}", kind, operation.sequence);
}

HealthCheck::HealthCheck(const Fabric& fabric, double timeout)
    : fabric_(fabric),
      host_(fabric.host()),
      least_timeout_(timeout),
      liveness_(fabric.check_liveness()) {}

void HealthCheck::turn_to(Operation& operation) {
  operation.raise_timeout(operation.request->longest_wait.seconds());
  timeout_ = std::max(least_timeout_, operation.timeout);
}

void HealthCheck::check_present(const std::vector<int>& needed) const {
  // A death comes first: it is the likely reason why others have left.
  constexpr std::array<std::pair<Liveness, const char*>, 4> kWays = {{
      {Liveness::died, "died. Look at its output, and at whether memory ran out"},
      {Liveness::exited, "exited before doing its part. Look at its output"},
      {Liveness::left,
       "destroyed the communicator before doing its part. Check that all ranks "
       "make the same calls"},
      {Liveness::unreachable, "cannot be reached any more. Look at its output, and at the network"},
  }};
  for (const auto& [way, text] : kWays) {
    std::vector<int> gone;
    for (const int rank : needed) {
      if (liveness_[rank] == way) gone.push_back(rank);
    }
    if (gone.empty()) continue;
    const bool is_hearsay = way == Liveness::died && !host_.has(gone.front());
    throw Error(
        TUTTI_ERROR_PEER_LOST,
        fmt::format("{} {}.{}", name_ranks(gone), text,
                    is_hearsay ? " If it still runs, the network broke its connection." : ""),
        gone.front());
  }
}

std::string HealthCheck::whereabouts(int rank, const Operation& operation) const {
  const auto last_call = [&](std::span<const CallWords> calls) {
    return fmt::format("The last call that rank {} began: {}. Find where it is stuck", rank,
                       quote_calls(calls.last(calls.empty() ? 0 : 1)));
  };
  if (host_.has(rank)) return last_call(notable_calls(host_.window(rank).recorder_state));
  const PeerState peer_state = fabric_.network()->peer_state(rank);
  const Time lately =
      std::min(after(-kSilentAfter, time_), operation.diagnosis_since.value_or(time_));
  if (peer_state.report && peer_state.reported >= lately) {
    return last_call(peer_state.report->last_calls);
  }
  const std::string trouble = fabric_.network()->trouble(rank);
  return fmt::format(
      "There is no answer from rank {}{}. Check whether it is stopped or its link is cut", rank,
      trouble.empty() ? "" : " (" + trouble + ")");
}

void HealthCheck::fail_timeout(const Operation& operation, const std::vector<int>& awaited) const {
  const int first = awaited.front();
  throw Error(
      TUTTI_ERROR_TIMEOUT,
      fmt::format(
          "timed out after {:g} s waiting for {} in {}. {}, or raise the timeout (TUTTI_TIMEOUT).",
          timeout_, name_ranks(awaited), name_of(operation), whereabouts(first, operation)),
      // Of several who might send, none is known to have meant to.
      operation.call.kind == TUTTI_RECV && awaited.size() > 1 ? -1 : first);
}

void HealthCheck::fail_for_silence(const Operation& operation,
                                   const std::vector<int>& silent) const {
  fail(TUTTI_ERROR_TIMEOUT,
       "timed out after {:g} s waiting for {} in {}. There is no answer from their hosts, so none "
       "of them is known to be at fault. Check whether they are stopped or their link is cut, or "
       "raise the timeout (TUTTI_TIMEOUT).",
       timeout_, name_ranks(silent), name_of(operation));
}

void HealthCheck::fail_without_culprit(const Operation& operation) const {
  fail(
      TUTTI_ERROR_TIMEOUT,
      "timed out after {:g} s in {}, although no rank is missing from it. {}, or raise the timeout "
      "(TUTTI_TIMEOUT).",
      timeout_, name_of(operation),
      fabric_.network() != nullptr ? "Check the network, and any program of your own"
                                   : "Run any program of your own through the checker");
}

// On a busy machine its driver may go without a core for a while, so half the wait counts.
bool HealthCheck::is_attending(int rank, const Operation& operation) const {
  const double lately = std::max(operation.stall.seconds() / 2, kLeastAttendance);
  return host_.window(rank).recorder_state.attended_since(after(-lately, time_));
}

void HealthCheck::check_collective(Operation& operation, const Engine& engine) {
  turn_to(operation);
  host_.window(host_.rank()).recorder_state.attended.store(nanoseconds_of(time_));
  if (fabric_.network() != nullptr) return HangDiagnosis(*this, operation, engine).check();
  std::vector<int> unfinished;
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    if (liveness_[rank] != Liveness::present &&
        host_.window(rank).recorder_state.finished.load() < engine.sequence()) {
      unfinished.push_back(rank);
    }
  }
  const double stalled = operation.stall.seconds_at(engine.progress(), time_);
  // A rank that was refused may well leave at once; its header tells the better story.
  if (!engine.agreed() && (stalled >= kAwaitMajority || !unfinished.empty())) {
    check_headers(engine, host_.ranks());
  }
  check_present(unfinished);
  if (stalled < timeout_) return;
  for (const bool has_begun : {false, true}) {
    std::vector<int> suspects = host_.ranks();
    std::erase_if(suspects, [&](int rank) {
      return host_.window(rank).recorder_state.finished.load() >= engine.sequence() ||
             engine.has_posted(rank) != has_begun || is_attending(rank, operation);
    });
    if (!suspects.empty()) fail_timeout(operation, suspects);
  }
  fail_without_culprit(operation);
}

void HealthCheck::check_message(Operation& operation, bool held_back) {
  turn_to(operation);
  // A receive may be posted long before it is needed, and there may be very many such.
  const bool is_awaited = operation.request->waiters.load(std::memory_order_relaxed) != 0;
  if (!is_awaited) operation.stall.stop();
  if (!is_awaited && all_present_) return;

  const int peer = operation.source >= 0 ? operation.source : operation.call.peer;
  std::vector<int> partners;
  for (int rank = 0; rank < fabric_.size(); ++rank) {
    const bool could_send = peer < 0 && (rank != host_.rank() || fabric_.size() == 1);
    if (rank == peer || could_send) partners.push_back(rank);
  }
  // Of several who might send, those that left in good order did not mean to.
  const auto is = [&](Liveness way) { return [=, this](int r) { return liveness_[r] == way; }; };
  if (std::ranges::any_of(partners, is(Liveness::died)) ||
      std::ranges::none_of(partners, is(Liveness::present))) {
    check_present(partners);
  }
  if (!is_awaited) return;

  // A message may be waiting behind the others of its batch, so their ends count as its progress.
  const uint64_t progress = operation.progress - operation.request->unfinished;
  const double stalled = operation.stall.seconds_at(progress, time_);
  std::erase_if(partners, std::not_fn(is(Liveness::present)));
  if (stalled >= timeout_ && held_back) {
    throw Error(
        TUTTI_ERROR_TIMEOUT,
        fmt::format("rank {} timed out after {:g} s in a send to rank {}, which has posted no "
                    "receive for it and has no room to keep it. Receive first, start the "
                    "send without blocking, or raise that rank's TUTTI_MESSAGE_BUFFER_MB.",
                    host_.rank(), timeout_, peer),
        peer);
  }
  if (stalled >= timeout_) fail_timeout(operation, partners);
  if (stalled > 0 && !host_.has(partners.front())) fabric_.network()->ask(partners.front());
}

void HealthCheck::check_queued(Operation& operation, uint64_t served) {
  turn_to(operation);
  if (operation.stall.seconds_at(served, time_) < timeout_) return;
  throw Error(TUTTI_ERROR_TIMEOUT,
              fmt::format("rank {} timed out after {:g} s: its {} waits for an earlier collective, "
                          "whose stream has not reached it. Find what holds that stream up.",
                          host_.rank(), timeout_, name_of(operation)),
              host_.rank());
}

}  // namespace tutti
