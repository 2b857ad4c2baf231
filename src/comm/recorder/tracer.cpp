#include "comm/recorder/tracer.hpp"

#include <fmt/format.h>

#include "comm/recorder/recorder.hpp"

namespace tutti {
namespace {

// They follow the built-in algorithms in the head's list.
constexpr uint8_t kTracedUserProgram = kAlgorithmNames.size();
constexpr uint8_t kTracedRefusal = kTracedUserProgram + 1;

TraceHead trace_head_for(const Fabric& fabric, std::string_view name) {
  const PeerTable& peer_table = fabric.peer_table();
  TraceHead head{.communicator = fabric.host().communicator_tag(),
                 .rank = static_cast<uint32_t>(peer_table.rank),
                 .size = static_cast<uint32_t>(peer_table.size()),
                 .host = static_cast<uint32_t>(peer_table.hosts.of(peer_table.rank))};
  name.copy(head.name.data(), head.name.size());
  fmt::format("{},user,refused", fmt::join(kAlgorithmNames, ","))
      .copy(head.algorithms.data(), head.algorithms.size());
  return head;
}

TraceEvent trace_event_for(const CallWords& call, uint64_t number) {
  const Signature signature = Signature::from(call.signature);
  const auto builtin = static_cast<uint8_t>(algorithm_of(signature));
  return {.number = number,
          .count = call.count,
          .kind = static_cast<uint8_t>(signature.kind),
          .dtype = static_cast<uint8_t>(signature.dtype),
          .op = static_cast<uint8_t>(signature.op),
          .peer = static_cast<int16_t>(signature.peer),
          .algorithm = signature.refused        ? kTracedRefusal
                       : signature.user_program ? kTracedUserProgram
                                                : builtin};
}

}  // namespace

Tracer::Tracer(const Fabric& fabric, const History& history, const Settings& settings,
               std::string_view name)
    : fabric_(fabric),
      history_(history),
      file_(settings.trace_folder, settings.trace_bytes, trace_head_for(fabric, name)) {}

void Tracer::append(TraceEvent event, tutti_trace_type type, uint64_t time) {
  event.type = type;
  event.time = last_time_ = std::max(last_time_, time);
  file_.append(event);
}

void Tracer::begin(Operation& operation) {
  const CallSlot& slot = history_.last();
  operation.traced_as = operation.sequence != 0 ? operation.sequence : history_.calls();
  const TraceEvent event = trace_event_for(slot.words(), operation.traced_as);
  append(event, TUTTI_TRACE_BEGIN, slot.start_ns);
  if (operation.sequence == 0) return;
  collective_ = event;
  agreed_ = false;
  awaited_.reset();
}

void Tracer::after_step(const Engine& engine, bool finished) {
  const bool blocked = !finished && !engine.paused();
  const int awaited = blocked ? awaited_by(engine, fabric_) : Host::kAnyone;
  const bool moved = std::exchange(progress_, engine.progress()) != engine.progress();
  const bool agrees = !agreed_ && (engine.agreed() || finished);
  if (awaited_ && (moved || agrees || !blocked || awaited != *awaited_)) {
    TraceEvent event = collective_;
    event.peer = static_cast<int16_t>(*awaited_);
    awaited_.reset();
    append(event, TUTTI_TRACE_RESUME, step_began_);
  }
  if (agrees) {
    agreed_ = true;
    append(collective_, TUTTI_TRACE_AGREED, step_began_);
  }
  if (blocked && !awaited_) {
    awaited_ = awaited;
    TraceEvent event = collective_;
    event.peer = static_cast<int16_t>(awaited);
    append(event, TUTTI_TRACE_WAIT, nanoseconds_of(now()));
  }
}

void Tracer::end(Operation& operation, tutti_status status) {
  const uint64_t number = std::exchange(operation.traced_as, 0);
  if (number == 0) return;
  TraceEvent event = collective_;
  if (operation.sequence == 0) {
    event = trace_event_for(words_of(operation), number);
    if (operation.call.kind == TUTTI_RECV && operation.source >= 0) {
      event.peer = static_cast<int16_t>(operation.source);
    }
  } else if (const CallSlot* amended = history_.find(number)) {
    event = trace_event_for(amended->words(), number);
  }
  event.status = status;
  append(event, TUTTI_TRACE_END, nanoseconds_of(now()));
}

}  // namespace tutti
