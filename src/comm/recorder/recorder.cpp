#include "comm/recorder/recorder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "comm/recorder/tracer.hpp"
#include "transport/net/transfers.hpp"

namespace tutti {
namespace {

Identity own_identity(std::string_view name) {
  struct stat space {};
  Identity identity{static_cast<uint64_t>(getpid()),
                    stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0,
                    nanoseconds_of(now())};
  name.copy(identity.name.data(), identity.name.size());
  return identity;
}

// An old report would pass off earlier calls as the last, unless it was the rank's farewell. Nor
// is one recent if it lacks the collective that the rank is known to have begun.
std::vector<CallWords> recent_calls_of(int rank, const Fabric& fabric, uint64_t has_begun) {
  constexpr double kReportHoldsFor = 1;
  if (fabric.host().has(rank)) return notable_calls(fabric.host().window(rank).recorder_state);
  const PeerState peer_state = fabric.network()->peer_state(rank);
  const bool holds = peer_state.liveness == Liveness::left ||
                     peer_state.liveness == Liveness::exited ||
                     seconds_between(peer_state.reported, now()) < kReportHoldsFor;
  return peer_state.report && holds && peer_state.report->call_header.sequence >= has_begun
             ? peer_state.report->last_calls
             : std::vector<CallWords>();
}

}  // namespace

Recorder::Recorder(const Fabric& fabric, const Settings& settings, std::string_view name)
    : fabric_(fabric),
      recorder_state_(fabric.host().window(fabric.rank()).recorder_state),
      history_(recorder_state_, settings.trace),
      tracer_(settings.trace ? std::make_unique<Tracer>(fabric, history_, settings, name)
                             : nullptr) {
  recorder_state_.identity.store(own_identity(name));
}

Recorder::~Recorder() = default;

void Recorder::begin(Operation& operation) {
  operation.call.is_unordered() ? note_message(operation.call) : count(operation.call);
  if (tracer_) tracer_->begin(operation);
}

void Recorder::end(Operation& operation, tutti_status status) {
  if (tracer_) tracer_->end(operation, status);
  if (!operation.first_seen) return;
  for (size_t i = 0; i < shown_.size(); ++i) {
    if (shown_[i] != &operation) continue;
    shown_[i] = nullptr;
    waits_.first[i] = {};
  }
  if (waits_.unfinished != 0) --waits_.unfinished;
  recorder_state_.waits.store(waits_);
}

void Recorder::fail(const Error& error) {
  if (tracer_ && fabric_.host().failed()) tracer_->file().note_failure(error.what());
}

void Recorder::close() {
  recorder_state_.closed = 1;
  if (tracer_) tracer_->file().close();
}

void Recorder::show_waits(Operation* collective, const Engine& engine,
                          const std::list<Operation*>& messages,
                          const std::vector<Operation*>& others) {
  const Time time = now();
  waits_ = {};
  shown_ = {};
  const auto show = [&](Operation& operation, const CallWords& call, int awaited,
                        PendingCall::Kind kind) {
    const Time since = *(operation.first_seen = operation.first_seen.value_or(time));
    const size_t at = waits_.unfinished++;
    if (at >= shown_.size()) return;
    shown_[at] = &operation;
    const double stalled = kind == PendingCall::Kind::posted ? 0 : operation.stall.seconds();
    waits_.first[at] = {call,
                        nanoseconds_of(since),
                        nanoseconds_of(after(-stalled, time)),
                        operation.call.tag,
                        static_cast<int16_t>(awaited),
                        kind};
  };

  if (collective != nullptr && collective->sequence == 0) {
    show(*collective, words_of(*collective), fabric_.rank(), PendingCall::Kind::queued);
  } else if (collective != nullptr) {
    const CallSlot* slot = history_.find(collective->sequence);
    show(*collective, slot != nullptr ? slot->words() : words_of(*collective),
         awaited_by(engine, fabric_), PendingCall::Kind::blocking);
  }
  std::vector<Operation*> unordered(messages.begin(), messages.end());
  unordered.insert(unordered.end(), others.begin(), others.end());
  const auto posted = std::ranges::stable_partition(unordered, [](const Operation* operation) {
    return operation->request->waiters.load(std::memory_order_relaxed) != 0;
  });
  for (auto next = unordered.begin(); next != unordered.end(); ++next) {
    Operation& operation = **next;
    show(operation, words_of(operation),
         operation.source >= 0 ? operation.source : operation.call.peer,
         next < posted.begin() ? PendingCall::Kind::blocking : PendingCall::Kind::posted);
  }
  recorder_state_.waits.store(waits_);
}

CallWords words_of(const Operation& operation) {
  const Call& call = operation.call;
  return {operation.sequence, Signature{call.kind, call.dtype, call.op, call.peer}.word(),
          call.count};
}

int awaited_by(const Engine& engine, const Fabric& fabric) {
  if (engine.awaited() != Host::kAnyone || fabric.transfers() == nullptr) return engine.awaited();
  const std::vector<int> peers = fabric.transfers()->awaited();
  return peers.empty() ? Host::kAnyone : peers.front();
}

std::string quote_calls_behind(const Error& error, const Fabric& fabric) {
  const tutti_status status = error.status();
  if (status != TUTTI_ERROR_MISMATCH && status != TUTTI_ERROR_TIMEOUT &&
      status != TUTTI_ERROR_PEER_LOST) {
    return "";
  }
  const Host& host = fabric.host();
  std::string text = fmt::format(
      " Last calls here: {}.", quote_calls(notable_calls(host.window(host.rank()).recorder_state)));
  const int culprit = error.culprit();
  if (culprit < 0 || culprit >= fabric.size() || culprit == host.rank()) return text;
  const CallWords last = status_of(host.window(host.rank()).recorder_state, now()).last;
  const std::vector<CallWords> theirs =
      recent_calls_of(culprit, fabric, status == TUTTI_ERROR_MISMATCH ? last.sequence : 0);
  if (!theirs.empty()) text += fmt::format(" On rank {}: {}.", culprit, quote_calls(theirs));
  return text;
}

}  // namespace tutti
