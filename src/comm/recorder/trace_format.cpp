#include "comm/recorder/trace_format.hpp"

#include <map>
#include <sstream>

#include "base/packing.hpp"
#include "program/collective.hpp"

namespace tutti {
namespace {

constexpr uint64_t kLatestTraceTime = uint64_t{1} << 62;

[[noreturn]] void fail_trace(std::string_view what) {
  fail_argument("the trace is damaged: {}.", what);
}

TraceHead read_trace_head(std::string_view& bytes) {
  std::string_view start = bytes;
  if (unpack<std::array<char, 8>>(start) != TraceHead::kMagic) {
    fail_argument("this is not a trace. Ranks write those when TUTTI_TRACE_DIR is set.");
  }
  if (const auto version = unpack<uint32_t>(start); version > TraceHead::kVersion) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "the trace has version {}, but this Tutti reads up to {}. Upgrade.", *version,
         TraceHead::kVersion);
  }
  const auto head = unpack<TraceHead>(bytes);
  if (!head) fail_trace("it ends within its head");
  if (head->version == 0 || head->slots == 0) fail_trace("its head makes no sense");
  if (head->size > kMaxRanks || head->rank >= head->size) fail_trace("its rank is out of range");
  if (std::max(head->started, head->started_on_wall) >= kLatestTraceTime) {
    fail_trace("its time is out of range");
  }
  if (std::min(head->written, head->slots) > bytes.size() / sizeof(TraceEvent)) {
    fail_trace("it ends before its last event");
  }
  return *head;
}

// Puts events together into calls.
class CallAssembler {
 public:
  explicit CallAssembler(RankTrace& trace) : trace_(trace) {}

  void take(const TraceEvent& event) {
    const auto kind = static_cast<tutti_call_kind>(event.kind);
    if (event.time >= kLatestTraceTime || event.time < time_) fail_trace("its time runs backwards");
    if (!is_known(kind) || event.peer < -1 || event.peer >= static_cast<int>(trace_.head.size)) {
      fail_trace("an event makes no sense");
    }
    time_ = event.time;
    const std::pair key(is_unordered(kind), event.number);
    if (event.type == TUTTI_TRACE_BEGIN) {
      if (!open_.emplace(key, Open{trace_.calls.size()}).second) fail_trace("a call begins twice");
      trace_.calls.push_back({kind, static_cast<tutti_dtype>(event.dtype),
                              static_cast<tutti_op>(event.op), event.peer, event.algorithm,
                              event.number, event.count, time_});
    } else if (const auto open = open_.find(key); open != open_.end()) {
      advance(open->second, event);
      if (event.type == TUTTI_TRACE_END) open_.erase(open);
    }
  }

  void finish() {
    for (auto& [key, open] : open_) close(open);
  }

 private:
  struct Open {
    size_t index;
    bool agreed = false;
    bool waiting = false;
  };

  void advance(Open& open, const TraceEvent& event) {
    TracedCall& call = trace_.calls[open.index];
    stop_waiting(open);
    if (event.type == TUTTI_TRACE_AGREED) {
      open.agreed = true;
      call.agreed = time_;
    } else if (event.type == TUTTI_TRACE_WAIT) {
      open.waiting = true;
      call.waits.push_back({time_, time_, event.peer});
    } else if (event.type == TUTTI_TRACE_END) {
      close(open);
      call.ended = true;
      call.status = static_cast<tutti_status>(event.status);
      call.peer = event.peer;
      call.algorithm = event.algorithm;
    } else if (event.type != TUTTI_TRACE_RESUME) {
      fail_trace("an event has an unknown type");
    }
  }

  void stop_waiting(Open& open) {
    if (std::exchange(open.waiting, false)) trace_.calls[open.index].waits.back().end = time_;
  }

  void close(Open& open) {
    TracedCall& call = trace_.calls[open.index];
    stop_waiting(open);
    call.end = time_;
    if (!open.agreed) call.agreed = time_;
  }

  RankTrace& trace_;
  uint64_t time_ = 0;
  std::map<std::pair<bool, uint64_t>, Open> open_;
};

}  // namespace

RankTrace read_trace(std::string_view bytes) {
  RankTrace trace{read_trace_head(bytes)};
  const TraceHead& head = trace.head;
  std::istringstream names(text_in(head.algorithms));
  for (std::string name; std::getline(names, name, ',');) trace.algorithms.push_back(name);

  const auto event = [&](uint64_t number) {
    TraceEvent stored{};
    std::memcpy(&stored, bytes.data() + number % head.slots * sizeof stored, sizeof stored);
    return stored;
  };
  trace.overwritten = head.written - std::min(head.written, head.slots - 1);
  // A rank that still runs may have overwritten more between the copying of the head and the ring.
  for (uint64_t at = head.written; head.closed == 0 && at - trace.overwritten > 1; --at) {
    if (event(at - 2).time > event(at - 1).time) trace.overwritten = at - 1;
  }
  CallAssembler assembler(trace);
  for (uint64_t at = trace.overwritten; at < head.written; ++at) assembler.take(event(at));
  assembler.finish();
  return trace;
}

}  // namespace tutti
