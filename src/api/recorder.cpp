#include <tutti/recorder.h>

#include "api/boundary.hpp"
#include "comm/recorder/tracer.hpp"

using namespace tutti;

tutti_status tutti_comm_totals(tutti_comm* comm, uint64_t* calls, uint64_t* bytes) {
  return guarded([&] {
    const RecorderState& recorder_state = open(comm).recorder_state();
    if (calls != nullptr) *calls = recorder_state.all_calls();
    if (bytes != nullptr) *bytes = recorder_state.all_bytes();
  });
}

int tutti_comm_is_traced(const tutti_comm* comm) {
  return comm != nullptr && comm->communicator->recorder().tracer() != nullptr ? 1 : 0;
}

tutti_status tutti_comm_trace(tutti_comm* comm, unsigned types, tutti_trace_event* events,
                              size_t* count) {
  return guarded([&] {
    if (required(count, "count") != 0) required(events, "events");
    const Tracer* tracer = open(comm).recorder().tracer();
    const std::vector<TraceEvent> last =
        tracer != nullptr ? tracer->file().last_events(types, *count) : std::vector<TraceEvent>();
    std::ranges::transform(last, events, [](const TraceEvent& event) {
      return tutti_trace_event{event.time,
                               event.number,
                               event.count,
                               static_cast<tutti_trace_type>(event.type),
                               static_cast<tutti_call_kind>(event.kind),
                               event.peer,
                               static_cast<tutti_status>(event.status)};
    });
    *count = last.size();
  });
}
