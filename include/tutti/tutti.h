/* Tutti: collective communication between the ranks of a job.
 *
 * A function that returns a tutti_status leaves its message for tutti_last_error(). Counts and
 * offsets are in elements. Any thread may call, and several at once, but every rank must issue a
 * communicator's collectives in the same order. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define TUTTI_ENUM(name) enum name : int
extern "C" {
#else
#define TUTTI_ENUM(name) enum name
#endif

#define TUTTI_MAX_RANKS_PER_HOST 128

/* Errors */

typedef TUTTI_ENUM(tutti_status){
    TUTTI_OK = 0,
    TUTTI_ERROR_INVALID_ARGUMENT = 1,
    TUTTI_ERROR_UNSUPPORTED = 2,
    TUTTI_ERROR_MISMATCH = 3,  /* ranks made different calls */
    TUTTI_ERROR_PEER_LOST = 4, /* a rank died, or left too early */
    TUTTI_ERROR_TIMEOUT = 5,
    TUTTI_ERROR_ABORTED = 6,
    TUTTI_ERROR_INTERRUPTED = 7,
    TUTTI_ERROR_RESOURCES = 8, /* out of memory, descriptors or threads */
    TUTTI_ERROR_SYSTEM = 9,
    TUTTI_ERROR_INTERNAL = 10,
} tutti_status;

/* The message of this thread's last failure, valid until its next one. Never null. */
TUTTI_API const char* tutti_last_error(void);
/* The rank which that failure blames, or -1. */
TUTTI_API int tutti_last_error_rank(void);
TUTTI_API const char* tutti_status_name(tutti_status status);
/* "major.minor.patch" of the loaded library. */
TUTTI_API const char* tutti_version(void);

/* Types and operations */

typedef TUTTI_ENUM(tutti_dtype){
    TUTTI_INT8 = 0,         TUTTI_UINT8 = 1,     TUTTI_INT16 = 2,    TUTTI_UINT16 = 3,
    TUTTI_INT32 = 4,        TUTTI_UINT32 = 5,    TUTTI_INT64 = 6,    TUTTI_UINT64 = 7,
    TUTTI_BOOL = 8, /* one byte; any value but 0 is true */
    TUTTI_FLOAT16 = 9,      TUTTI_BFLOAT16 = 10, TUTTI_FLOAT32 = 11, TUTTI_FLOAT64 = 12,
    TUTTI_FLOAT8_E4M3 = 13, /* the form without infinities ("e4m3fn") */
    TUTTI_FLOAT8_E5M2 = 14,
} tutti_dtype;

typedef TUTTI_ENUM(tutti_op){
    TUTTI_SUM = 0,     TUTTI_PRODUCT = 1, TUTTI_MIN = 2,        TUTTI_MAX = 3,
    TUTTI_AVERAGE = 4, /* not for bool */
    TUTTI_AND = 5,     /* the bitwise three: integers and bool */
    TUTTI_OR = 6,      TUTTI_XOR = 7,     TUTTI_SCALED_SUM = 8, /* floats; each rank's values times
                                                                   its own tutti_call.scale */
} tutti_op;

/* Bytes per element, or 0 for an unknown type. */
TUTTI_API size_t tutti_dtype_size(tutti_dtype dtype);

/* Memory */

/* Zeroed, page-aligned memory that this host's ranks can reach, so that collectives on it copy
 * nothing. Local: no other rank takes part. Pages are committed when touched. */
TUTTI_API tutti_status tutti_alloc(size_t bytes, void** ptr);
/* Null is allowed. */
TUTTI_API tutti_status tutti_free(void* ptr);

/* Communicators */

typedef struct tutti_comm tutti_comm;

/* Names one meeting of ranks. Plain bytes: pass them around by any means. */
typedef struct tutti_unique_id {
  unsigned char bytes[128];
} tutti_unique_id;

TUTTI_API tutti_status tutti_unique_id_create(tutti_unique_id* id);
/* The same name gives the same id, so ranks that share a name need exchange nothing. The caller
 * keeps concurrent jobs apart by their names. */
TUTTI_API tutti_status tutti_unique_id_from_name(const char* name, tutti_unique_id* id);

/* Zero it, then set struct_size; a field left at zero takes its default. */
typedef struct tutti_comm_options {
  size_t struct_size;
  const tutti_unique_id* id; /* null: the job, rank and size come from the launcher */
  int rank;
  int size;
  const char* name;         /* quoted in errors */
  double timeout;           /* seconds without progress; default TUTTI_TIMEOUT; INFINITY: never */
  double setup_timeout;     /* seconds for all ranks to arrive; default: the timeout */
  size_t max_staging_bytes; /* caps this rank's staging memory; at least 1 MiB; equal on all */
  /* Asked every few milliseconds on the thread of a caller who is kept waiting. Non-zero fails the
   * call and the communicator with TUTTI_ERROR_INTERRUPTED. It may only call tutti_comm_abort. */
  int (*interrupted)(void* context);
  void* interrupted_context;
} tutti_comm_options;

/* Joins the job that `tutti run`, torchrun, Open MPI, MPICH or Slurm started. A process started
 * by none of them is a job of one rank. */
TUTTI_API tutti_status tutti_comm_init(tutti_comm** comm);
TUTTI_API tutti_status tutti_comm_init_with(const tutti_comm_options* options, tutti_comm** comm);

/* Every rank calls. Ranks of one colour form a communicator, ordered by key and then by rank. A
 * negative colour gets null. The child inherits the parent's options. */
TUTTI_API tutti_status tutti_comm_split(tutti_comm* parent, int color, int key, tutti_comm** child);
/* Only the listed ranks call, all with the same list; ranks[i] becomes rank i. */
TUTTI_API tutti_status tutti_comm_subgroup(tutti_comm* parent, const int* ranks, int count,
                                           tutti_comm** child);

/* Local, and never waits for a peer. Unfinished requests fail with TUTTI_ERROR_ABORTED and stay
 * valid. No other thread may be inside a call that takes `comm`. Null is allowed. */
TUTTI_API tutti_status tutti_comm_destroy(tutti_comm* comm);
/* Fails all current and later calls, on every rank. `reason` may be null. */
TUTTI_API tutti_status tutti_comm_abort(tutti_comm* comm, const char* reason);
/* TUTTI_OK, or the failure that ended the communicator. */
TUTTI_API tutti_status tutti_comm_status(tutti_comm* comm);

/* -1 for null. */
TUTTI_API int tutti_comm_rank(const tutti_comm* comm);
TUTTI_API int tutti_comm_size(const tutti_comm* comm);

TUTTI_API tutti_status tutti_comm_set_timeout(tutti_comm* comm, double seconds);
/* Forces "packets", "one_shot", "two_shot" or "zero_copy" on later calls, wherever the collective
 * has that algorithm and the buffers allow it; "auto" returns to the table. Set it on all ranks. */
TUTTI_API tutti_status tutti_comm_set_algorithm(tutti_comm* comm, const char* algorithm);

/* Collectives
 *
 * A null stream means: run now, on this thread, and return when done. A rank's two buffers are
 * disjoint, or in place as each call says. After a failure `out` is unspecified, except that a
 * call refused for its own arguments touches nothing. Where offsets are null, blocks are packed in
 * rank order. Arrays of counts and offsets are copied. */

typedef struct tutti_stream tutti_stream;

/* In place: out == in. */
TUTTI_API tutti_status tutti_all_reduce(tutti_comm* comm, const void* in, void* out, size_t count,
                                        tutti_dtype dtype, tutti_op op, tutti_stream* stream);
/* `out` matters on the root alone. In place: out == in. */
TUTTI_API tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count,
                                    tutti_dtype dtype, tutti_op op, int root, tutti_stream* stream);
TUTTI_API tutti_status tutti_broadcast(tutti_comm* comm, void* data, size_t count,
                                       tutti_dtype dtype, int root, tutti_stream* stream);
/* In place: `in` is this rank's block of `out`. */
TUTTI_API tutti_status tutti_all_gather(tutti_comm* comm, const void* in, void* out,
                                        size_t count_per_rank, tutti_dtype dtype,
                                        tutti_stream* stream);
/* Rank r gives counts[r] elements, which land at offsets[r] of `out`. */
TUTTI_API tutti_status tutti_all_gather_v(tutti_comm* comm, const void* in, void* out,
                                          const size_t* counts, const size_t* offsets,
                                          tutti_dtype dtype, tutti_stream* stream);
/* In place: `out` is this rank's block of `in`. */
TUTTI_API tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out,
                                            size_t count_per_rank, tutti_dtype dtype, tutti_op op,
                                            tutti_stream* stream);
/* Rank r gets the reduction of the counts[r] elements at offsets[r] of `in`. */
TUTTI_API tutti_status tutti_reduce_scatter_v(tutti_comm* comm, const void* in, void* out,
                                              const size_t* counts, const size_t* offsets,
                                              tutti_dtype dtype, tutti_op op, tutti_stream* stream);
/* In place: out == in. */
TUTTI_API tutti_status tutti_all_to_all(tutti_comm* comm, const void* in, void* out,
                                        size_t count_per_rank, tutti_dtype dtype,
                                        tutti_stream* stream);
/* In place: out == in, with the same counts and offsets on both sides. */
TUTTI_API tutti_status tutti_all_to_all_v(tutti_comm* comm, const void* in,
                                          const size_t* send_counts, const size_t* send_offsets,
                                          void* out, const size_t* recv_counts,
                                          const size_t* recv_offsets, tutti_dtype dtype,
                                          tutti_stream* stream);
/* matrix[i * size + j] elements go from rank i to rank j. Both buffers are packed. */
TUTTI_API tutti_status tutti_all_to_all_matrix(tutti_comm* comm, const void* in, void* out,
                                               const size_t* matrix, tutti_dtype dtype,
                                               tutti_stream* stream);
/* `out` matters on the root alone. In place: `in` is the root's block of `out`. */
TUTTI_API tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out,
                                    size_t count_per_rank, tutti_dtype dtype, int root,
                                    tutti_stream* stream);
/* `in` matters on the root alone. In place: `out` is the root's block of `in`. */
TUTTI_API tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out,
                                     size_t count_per_rank, tutti_dtype dtype, int root,
                                     tutti_stream* stream);
TUTTI_API tutti_status tutti_barrier(tutti_comm* comm, tutti_stream* stream);

/* Point to point
 *
 * Messages from one rank with one tag arrive in the order sent, whatever collectives run between
 * them. Tags are not negative. A rank may send to itself. A message of another type than its
 * receive, or longer than it, is a mismatch; a shorter one is not. */

#define TUTTI_ANY_SOURCE (-1)
#define TUTTI_ANY_TAG (-1)

typedef struct tutti_envelope {
  int source;
  int tag;
  size_t count;
} tutti_envelope;

TUTTI_API tutti_status tutti_send(tutti_comm* comm, const void* in, size_t count, tutti_dtype dtype,
                                  int peer, int tag, tutti_stream* stream);
/* `envelope` may be null. It is filled in when the message has arrived. */
TUTTI_API tutti_status tutti_recv(tutti_comm* comm, void* out, size_t count, tutti_dtype dtype,
                                  int peer, int tag, tutti_envelope* envelope,
                                  tutti_stream* stream);

/* Calls as data: the general form of everything above */

typedef TUTTI_ENUM(tutti_call_kind){
    TUTTI_ALL_REDUCE = 0,
    TUTTI_REDUCE = 1,
    TUTTI_BROADCAST = 2, /* reads the root's `in` and writes every `out`; they may be equal */
    TUTTI_ALL_GATHER = 3,
    TUTTI_ALL_GATHER_V = 4, /* takes recv_counts and recv_offsets */
    TUTTI_REDUCE_SCATTER = 5,
    TUTTI_REDUCE_SCATTER_V = 6, /* takes send_counts and send_offsets */
    TUTTI_ALL_TO_ALL = 7,
    TUTTI_ALL_TO_ALL_V = 8,
    TUTTI_ALL_TO_ALL_MATRIX = 9, /* takes the matrix as send_counts */
    TUTTI_GATHER = 10,
    TUTTI_SCATTER = 11,
    TUTTI_BARRIER = 12,
    TUTTI_SEND = 13,
    TUTTI_RECV = 14,
} tutti_call_kind;

/* Zero it, then set struct_size. Fields that the kind does not take are ignored. */
typedef struct tutti_call {
  size_t struct_size;
  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  int root;
  const void* in;
  void* out;
  size_t count;
  double scale;
  const size_t* send_counts;
  const size_t* send_offsets;
  const size_t* recv_counts;
  const size_t* recv_offsets;
  int peer;
  int tag;
  tutti_envelope* envelope;
} tutti_call;

/* Runs `count` calls as a batch. Its collectives keep their order; its sends and receives all
 * advance together, so that none can block another. If one call is refused, none runs. */
TUTTI_API tutti_status tutti_submit(tutti_comm* comm, const tutti_call* calls, size_t count,
                                    tutti_stream* stream);

/* Requests: the non-blocking form */

typedef struct tutti_request tutti_request;

/* Starts a batch and returns. It advances with nobody waiting; leave its buffers alone until it
 * has finished. On failure *request is null. */
TUTTI_API tutti_status tutti_start(tutti_comm* comm, const tutti_call* calls, size_t count,
                                   tutti_request** request);
/* Returns the request's outcome. It may be repeated, and from several threads. */
TUTTI_API tutti_status tutti_request_wait(tutti_request* request);
/* Waits at most `seconds`, which may be 0. Returns the outcome if *done, and TUTTI_OK if not. */
TUTTI_API tutti_status tutti_request_test(tutti_request* request, double seconds, int* done);
/* Releases the handle. An unfinished request goes on. Null is allowed. */
TUTTI_API tutti_status tutti_request_free(tutti_request* request);

/* The ring of last calls */

#define TUTTI_HISTORY_LENGTH 64

typedef struct tutti_call_record {
  uint64_t sequence; /* collectives count from 1; 0 for a send or a receive */
  uint64_t count;
  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  int peer;              /* the root or the other rank, else -1 */
  const char* algorithm; /* static text; empty for a send, a receive or a refused call */
  uint64_t start_ns;     /* CLOCK_MONOTONIC, with TUTTI_TRACE=1; else 0 */
} tutti_call_record;

/* Copies the last calls that this rank began, oldest first. *count is the room in `records` on
 * entry, and the number copied on return. `total` may be null; it gets the calls so far. */
TUTTI_API tutti_status tutti_comm_history(tutti_comm* comm, tutti_call_record* records,
                                          size_t* count, uint64_t* total);

#ifdef __cplusplus
}
#endif

#endif
