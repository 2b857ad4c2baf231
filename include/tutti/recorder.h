/* The flight recorder, beyond tutti_comm_history. See docs/observing.md. */
#ifndef TUTTI_RECORDER_H
#define TUTTI_RECORDER_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The calls that this rank has begun, and their bytes: of each call, the longer of its two buffers.
 * Either pointer may be null. */
TUTTI_API tutti_status tutti_comm_totals(tutti_comm* comm, uint64_t* calls, uint64_t* bytes);

/* Bits, so that a sum of them selects several. Messages and kernels only begin and end. */
typedef TUTTI_ENUM(tutti_trace_type){
    TUTTI_TRACE_BEGIN = 1,
    TUTTI_TRACE_AGREED = 2, /* this host's ranks have all made the call; the data phase follows */
    TUTTI_TRACE_WAIT = 4,   /* the call cannot go on without `peer` */
    TUTTI_TRACE_RESUME = 8,
    TUTTI_TRACE_END = 16,
} tutti_trace_type;

#define TUTTI_TRACE_ALL 31U

typedef struct tutti_trace_event {
  uint64_t time_ns; /* CLOCK_MONOTONIC */
  /* A collective's sequence number. For a message or a kernel, its place among all calls. */
  uint64_t number;
  uint64_t count;
  tutti_trace_type type;
  tutti_call_kind kind;
  int peer;            /* the awaited rank; otherwise the root or the other rank. -1 if none */
  tutti_status status; /* of an end */
} tutti_trace_event;

/* 1 if TUTTI_TRACE or TUTTI_TRACE_DIR was set when the communicator was made; else 0. */
TUTTI_API int tutti_comm_is_traced(const tutti_comm* comm);

/* Copies this rank's last events of the given `types`, oldest first. *count is the room in `events`
 * on entry, and the number copied on return: 0 unless the communicator is traced. */
TUTTI_API tutti_status tutti_comm_trace(tutti_comm* comm, unsigned types, tutti_trace_event* events,
                                        size_t* count);

#ifdef __cplusplus
}
#endif

#endif
