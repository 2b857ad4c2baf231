/* Tutti: collective communication between the ranks of a job.
 *
 * A function that returns a tutti_status leaves its message for tutti_last_error(). Counts and
 * offsets are in elements. Any thread may call, and several at once, but every rank must issue a
 * communicator's collectives in the same order.
 *
 * A null pointer is refused, unless the function says what it means. Names and options are copied.
 * A handle is the caller's to destroy, once no other thread is in a call that takes it. */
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

/* Of these headers; tutti_version() gives the loaded library's. */
#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0

#define TUTTI_MAX_RANKS 1024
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
    TUTTI_ERROR_PROGRAM = 11,   /* a user's program is faulty */
    TUTTI_ERROR_UNDECIDED = 12, /* the checker can neither pass nor fault it */
    TUTTI_ERROR_EXCLUDED = 13,  /* the job goes on without this rank, if at all */
} tutti_status;

/* The message of this thread's last failure, valid until its next one. Never null. */
TUTTI_API const char* tutti_last_error(void);
/* The rank which that failure blames, or -1. */
TUTTI_API int tutti_last_error_rank(void);
/* For host functions and wrappers: makes `message`, which may be null, this thread's last error,
 * and returns `status`. */
TUTTI_API tutti_status tutti_fail(tutti_status status, const char* message);
/* Static text. */
TUTTI_API const char* tutti_status_name(tutti_status status);
/* "major.minor.patch" of the loaded library. */
TUTTI_API const char* tutti_version(void);

/* The value in force of a numeric setting, such as "TUTTI_TIMEOUT". `tutti info` lists them. */
TUTTI_API tutti_status tutti_setting(const char* name, double* value);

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
/* Likewise, but a forked child finds zeros in it, which saves the fork a copy. */
TUTTI_API tutti_status tutti_alloc_scratch(size_t bytes, void** ptr);
/* Null is allowed. */
TUTTI_API tutti_status tutti_free(void* ptr);
/* The memory file that holds a range of one tutti_alloc buffer, and the range's offset in it, so
 * that a process which is no rank can map it. The descriptor stays the library's. */
TUTTI_API tutti_status tutti_alloc_file(const void* ptr, size_t bytes, int* fd, size_t* offset);

/* Lets peers' programs reach a range of ordinary memory by its address, as they can all memory from
 * tutti_alloc. A thread of this process serves them. Unregister the range before freeing it. */
TUTTI_API tutti_status tutti_register(void* address, size_t bytes);
TUTTI_API tutti_status tutti_unregister(void* address, size_t bytes);

/* Communicators */

typedef struct tutti_comm tutti_comm;

/* Names one meeting of ranks. Plain bytes: pass them around by any means that strangers cannot
 * read, for they hold the job's secret. Create it on the host of rank 0. */
typedef struct tutti_unique_id {
  unsigned char bytes[128];
} tutti_unique_id;

TUTTI_API tutti_status tutti_unique_id_create(tutti_unique_id* id);
/* The same name gives the same id, so ranks that share a name need exchange nothing. The caller
 * keeps concurrent jobs apart by their names. It holds no secret and no address. */
TUTTI_API tutti_status tutti_unique_id_from_name(const char* name, tutti_unique_id* id);
/* Likewise for ranks of one host, but the id also depends on all that launchers and batch systems
 * call this job, or else on TUTTI_JOB_ID. So jobs may use the same name at once. */
TUTTI_API tutti_status tutti_unique_id_in_job(const char* name, tutti_unique_id* id);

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
  /* Asked every 20 ms on the thread of a caller who is kept waiting. Non-zero fails the
   * call and the communicator with TUTTI_ERROR_INTERRUPTED. It may only call tutti_comm_abort. */
  int (*interrupted)(void* context);
  void* interrupted_context;
  /* For ranks on several hosts: see docs/network.md. */
  const char* rendezvous; /* rank 0's "host" or "host:port"; default: the id's or the launcher's */
  const char* secret;     /* default TUTTI_SECRET; added to the id's own */
  const char* host;       /* ranks with different labels share no memory; default TUTTI_HOST */
  int local_size;         /* the ranks on this host, if known. If that is all, no port is opened */
  /* For a group within a larger job: each rank's number in that job, which errors quote. Null: the
   * launcher's numbers. */
  const int* global_ranks;
} tutti_comm_options;

/* Joins the job that `tutti run`, torchrun, Open MPI, MPICH or Slurm started. A process started
 * by none of them is a job of one rank. */
TUTTI_API tutti_status tutti_comm_init(tutti_comm** comm);
TUTTI_API tutti_status tutti_comm_init_with(const tutti_comm_options* options, tutti_comm** comm);

/* Every rank calls. Ranks of one colour form a communicator, ordered by key and then by rank. A
 * negative colour gets null. The child inherits the parent's options. */
TUTTI_API tutti_status tutti_comm_split(tutti_comm* parent, int color, int key, tutti_comm** child);
/* Only the listed ranks call, all with the same list; ranks[i] becomes rank i. Ranks that wait for
 * each other with different lists fail the parent with TUTTI_ERROR_MISMATCH. */
TUTTI_API tutti_status tutti_comm_subgroup(tutti_comm* parent, const int* ranks, int count,
                                           tutti_comm** child);

/* Local: it waits only for what it has sent to leave, and for at most 2 s without progress.
 * Unfinished requests fail with TUTTI_ERROR_ABORTED and stay valid.
 * No other thread may be inside a call that takes `comm`. Null is allowed. */
TUTTI_API tutti_status tutti_comm_destroy(tutti_comm* comm);
/* Fails all current and later calls, on every rank. `reason` may be null. */
TUTTI_API tutti_status tutti_comm_abort(tutti_comm* comm, const char* reason);
/* TUTTI_OK, or the failure that ended the communicator. tutti/recovery.h goes on from there. */
TUTTI_API tutti_status tutti_comm_status(tutti_comm* comm);

/* -1 for null. */
TUTTI_API int tutti_comm_rank(const tutti_comm* comm);
TUTTI_API int tutti_comm_size(const tutti_comm* comm);
/* Ranks of one host share memory. Hosts count from 0, in the order of their lowest ranks. -1 for
 * null, or if there is no such rank. */
TUTTI_API int tutti_comm_host(const tutti_comm* comm, int rank);

TUTTI_API tutti_status tutti_comm_set_timeout(tutti_comm* comm, double seconds);
/* Forces an algorithm on later calls, wherever the collective has it and the buffers allow it:
 * "packets", "one_shot", "two_shot", "tree" or "zero_copy" on one host, and "doubling", "halving",
 * "bruck", "direct" or "direct_mapped" on several. "auto" returns to the table. Set it on all
 * ranks. */
TUTTI_API tutti_status tutti_comm_set_algorithm(tutti_comm* comm, const char* algorithm);

/* Every rank calls, with a range of its own tutti_alloc memory. peers[r] gets the address at which
 * this rank can read and write rank r's range, until `comm` is destroyed; null if r is on another
 * host. */
TUTTI_API tutti_status tutti_comm_share(tutti_comm* comm, void* mine, size_t bytes, void** peers);

/* Collectives
 *
 * A null stream means: run now, on this thread, and return when done. A rank's two buffers are
 * disjoint, or in place as each call says. After a failure `out` is unspecified, except that a
 * call refused for its own arguments touches nothing. A buffer that holds nothing may be null.
 * Where offsets are null, blocks are packed in rank order. Arrays of counts and offsets are copied.
 */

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
    TUTTI_KERNEL = 15,   /* takes a program and its arguments; like a message, it is in no order */
    TUTTI_DISPATCH = 16, /* these two take a routing, so only tutti/moe.h can make them */
    TUTTI_COMBINE = 17,
    TUTTI_PUT = 18, /* these five take a window, so only tutti/window.h can make them */
    TUTTI_GET = 19,
    TUTTI_SIGNAL = 20,
    TUTTI_WAIT = 21,
    TUTTI_FETCH_ADD = 22,
} tutti_call_kind;

typedef struct tutti_program tutti_program;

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
  const tutti_program* program; /* runs in place of a built-in one; it may be destroyed at once */
  const uint64_t* arguments;    /* `count` of them; they are copied */
} tutti_call;

/* Runs `count` calls as a batch. Its collectives keep their order; its sends and receives all
 * advance together, so that none can block another. If one call is refused, none runs. */
TUTTI_API tutti_status tutti_submit(tutti_comm* comm, const tutti_call* calls, size_t count,
                                    tutti_stream* stream);

/* Between these two, this thread's collectives, sends, receives and tutti_submit calls are only
 * gathered, into a batch for each communicator and stream. The outermost end submits them all,
 * waits for those with no stream, and returns the first failure. Other functions act at once. */
TUTTI_API tutti_status tutti_group_start(void);
TUTTI_API tutti_status tutti_group_end(void);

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

/* Streams
 *
 * A stream runs its tasks in order, on a thread of its own or on that of a caller who synchronises.
 * Arguments are checked, and a collective takes its place in the communicator's order, when it is
 * queued. After a failure the stream skips its tasks until a synchronise has reported the cause;
 * peers that wait in a skipped collective get an error. Names are for messages, and may be null. */

TUTTI_API tutti_status tutti_stream_create(const char* name, tutti_stream** stream);
/* Synchronises, frees the stream, and returns what the synchronise did. Null is allowed. */
TUTTI_API tutti_status tutti_stream_destroy(tutti_stream* stream);
/* Waits for all tasks queued so far. Returns the first failure since the last synchronise. */
TUTTI_API tutti_status tutti_stream_synchronize(tutti_stream* stream);
TUTTI_API tutti_status tutti_stream_query(tutti_stream* stream, int* idle);
/* With a non-zero `enable`, a failure makes the stream skip nothing. It is still reported. */
TUTTI_API tutti_status tutti_stream_continue_on_failure(tutti_stream* stream, int enable);
/* Returns at once. Queued tasks that have not begun are skipped, with TUTTI_ERROR_ABORTED. */
TUTTI_API tutti_status tutti_stream_cancel(tutti_stream* stream);

/* Anything but TUTTI_OK fails the stream, with this thread's last error if the function set one. */
typedef tutti_status (*tutti_host_function)(void* context);
/* Called once when the library has no more use for a context, whether or not its function ran. It
 * is not called if the call that passed the context fails. */
typedef void (*tutti_release_function)(void* context);

/* These take a null stream too. The ranges of a copy may overlap; `release` may be null. */
TUTTI_API tutti_status tutti_stream_copy(tutti_stream* stream, void* to, const void* from,
                                         size_t bytes);
TUTTI_API tutti_status tutti_stream_run(tutti_stream* stream, tutti_host_function function,
                                        void* context, tutti_release_function release);

/* Events
 *
 * A wait is matched with a record when it is queued: with the latest since the event was made or
 * reset, or if there is none, with the next to be queued. A record on a failed stream hands the
 * failure to its waiters. */

typedef struct tutti_event tutti_event;

/* A flag: waits match the oldest record instead, and a reset after a wait retires that one alone.
 * So the n-th wait-and-reset meets the n-th record, however the two are interleaved. */
#define TUTTI_EVENT_PAIRED 1U

typedef TUTTI_ENUM(tutti_event_state){
    TUTTI_EVENT_UNRECORDED = 0,
    TUTTI_EVENT_PENDING = 1,
    TUTTI_EVENT_REACHED = 2,
} tutti_event_state;

TUTTI_API tutti_status tutti_event_create(const char* name, unsigned flags, tutti_event** event);
/* Queued records and their waits go on; waits that have no record fail. Null is allowed. */
TUTTI_API tutti_status tutti_event_destroy(tutti_event* event);
/* Retires the records that earlier waits were matched with, or would be. It acts at once, in the
 * order of queuing. */
TUTTI_API tutti_status tutti_event_reset(tutti_event* event);
/* The state of the latest record since the last reset. */
TUTTI_API tutti_status tutti_event_query(tutti_event* event, tutti_event_state* state);
/* Waits for the latest record that was ever queued, if there is one. */
TUTTI_API tutti_status tutti_event_synchronize(tutti_event* event, double timeout);
/* From the latest record of `start` to that of `end`. Both must have been reached. */
TUTTI_API tutti_status tutti_event_elapsed(tutti_event* start, tutti_event* end, double* seconds);

/* These take a null stream too. Timeouts are in seconds; 0: TUTTI_TIMEOUT; INFINITY: never. */
TUTTI_API tutti_status tutti_stream_record(tutti_stream* stream, tutti_event* event);
TUTTI_API tutti_status tutti_stream_wait(tutti_stream* stream, tutti_event* event, double timeout);

/* Graphs
 *
 * Tasks, and the edges between them, to be launched many times. Nodes with no path between them
 * may run at once, except that one communicator's collectives run in the order in which they were
 * added, as far as the edges allow. A wait follows the record that it would match on a stream.
 * Only one thread may change a graph at a time. `node` may be null. */

typedef struct tutti_graph tutti_graph;
typedef uint32_t tutti_node; /* they count from 0, in the order added or captured */

TUTTI_API tutti_status tutti_graph_create(const char* name, tutti_graph** graph);
/* Launches that are under way go on. Null is allowed. */
TUTTI_API tutti_status tutti_graph_destroy(tutti_graph* graph);

TUTTI_API tutti_status tutti_graph_add_calls(tutti_graph* graph, tutti_comm* comm,
                                             const tutti_call* calls, size_t count,
                                             tutti_node* node);
TUTTI_API tutti_status tutti_graph_add_copy(tutti_graph* graph, void* to, const void* from,
                                            size_t bytes, tutti_node* node);
TUTTI_API tutti_status tutti_graph_add_function(tutti_graph* graph, tutti_host_function function,
                                                void* context, tutti_release_function release,
                                                tutti_node* node);
TUTTI_API tutti_status tutti_graph_add_record(tutti_graph* graph, tutti_event* event,
                                              tutti_node* node);
TUTTI_API tutti_status tutti_graph_add_wait(tutti_graph* graph, tutti_event* event,
                                            tutti_node* node);
/* Each time that it is reached, runs `if_true` if `condition` returns a positive number, and
 * `if_false` on 0. A negative number is minus a status, and fails as a host function does. Both
 * graphs are taken as they are now; either, and `release`, may be null. Ranks whose branches make
 * different collective calls get TUTTI_ERROR_MISMATCH. */
TUTTI_API tutti_status tutti_graph_add_conditional(tutti_graph* graph,
                                                   int (*condition)(void* context), void* context,
                                                   tutti_release_function release,
                                                   tutti_graph* if_true, tutti_graph* if_false,
                                                   tutti_node* node);
TUTTI_API tutti_status tutti_graph_add_edge(tutti_graph* graph, tutti_node before,
                                            tutti_node after);

/* Until the capture ends, what is queued on `streams` is added to the graph and does not run.
 * A further call adds streams to the capture. */
TUTTI_API tutti_status tutti_graph_begin_capture(tutti_graph* graph, tutti_stream* const* streams,
                                                 size_t count);
TUTTI_API tutti_status tutti_graph_end_capture(tutti_graph* graph);

/* Refuses a cycle, and a wait with no record in the same graph. A launch does so too. */
TUTTI_API tutti_status tutti_graph_validate(tutti_graph* graph);

/* For one launch, buffers that lie in the `bytes` at `from` are at `to` instead. */
typedef struct tutti_binding {
  const void* from;
  size_t bytes;
  void* to;
} tutti_binding;

/* Queues the graph as one task. `bindings` may be null if `count` is 0. */
TUTTI_API tutti_status tutti_graph_launch(tutti_graph* graph, const tutti_binding* bindings,
                                          size_t count, tutti_stream* stream);
/* In a graph's host function or condition: where this launch has the buffer at `address`. */
TUTTI_API void* tutti_graph_buffer(const void* address);

/* The graph in Graphviz's language. The text is valid until the next call on the graph. */
TUTTI_API tutti_status tutti_graph_to_dot(tutti_graph* graph, const char** text);

/* Programs
 *
 * tutti/program.hpp records them. To launch one, name it in a tutti_call of its kind. A program
 * never changes, and any thread may use it. */

TUTTI_API tutti_status tutti_program_load(const char* path, tutti_program** program);
TUTTI_API tutti_status tutti_program_save(const tutti_program* program, const char* path);
/* Null is allowed. */
TUTTI_API tutti_status tutti_program_destroy(tutti_program* program);

/* Makes it the algorithm for later calls of its kind whose block has least_bytes to most_bytes, as
 * far as the program is written for those. The latest to be registered wins. Do it on all ranks. */
TUTTI_API tutti_status tutti_comm_register_program(tutti_comm* comm, const tutti_program* program,
                                                   size_t least_bytes, size_t most_bytes);

/* The checker: docs/checker.md says what a pass means */

typedef struct tutti_memory_range {
  int rank;
  uint64_t address;
  size_t bytes;
} tutti_memory_range;

/* Zero it, then set struct_size. No address in it is followed, so any numbers will do. */
typedef struct tutti_check_options {
  size_t struct_size;
  /* Gives count, dtype, op and root. If it is null, a collective is checked as a float32 sum, at
   * several sizes and roots, in place and not. */
  const tutti_call* call;
  int in_place;
  size_t slot_bytes; /* default 32 KiB */
  size_t repeats;    /* calls in a row; default 3 */
  /* Programs whose calls may come just before and after its own. */
  const tutti_program* const* others;
  size_t other_count;
  /* A kernel's: rank 0's arguments, then rank 1's, and so on; and the memory that it may reach. */
  const uint64_t* arguments;
  const tutti_memory_range* registered;
  size_t registered_count;
  /* If given, a kernel must compute call->kind between the buffers at these addresses, by rank. */
  const uint64_t* inputs;
  const uint64_t* outputs;
} tutti_check_options;

/* Returns TUTTI_OK, TUTTI_ERROR_PROGRAM or TUTTI_ERROR_UNDECIDED. Local, and moves no data. *report
 * is valid until this thread's next check. `options` and `report` may be null. */
TUTTI_API tutti_status tutti_program_check(const tutti_program* program,
                                           const tutti_check_options* options, const char** report);

/* Checks a rank's kernels as they are launched, together with those that its host's other ranks
 * are running. None of its calls is collective: docs/checker.md says how it works. All of a
 * communicator's kernels must go through it, on every rank. Any thread may use it. */
typedef struct tutti_kernel_checker tutti_kernel_checker;

typedef TUTTI_ENUM(tutti_check_level){
    TUTTI_CHECK_NONE = 0,   /* it only tells the peers so */
    TUTTI_CHECK_NEW = 1,    /* launches with new arguments; a doubt goes to standard error */
    TUTTI_CHECK_STRICT = 2, /* every launch; a doubt fails it */
} tutti_check_level;

/* spare[r] is the offset of three aligned words of rank r's board that no program uses. */
TUTTI_API tutti_status tutti_kernel_checker_create(tutti_comm* comm, tutti_check_level level,
                                                   const uint64_t* spare,
                                                   tutti_kernel_checker** checker);
/* Before or after its communicator. Null is allowed. */
TUTTI_API tutti_status tutti_kernel_checker_destroy(tutti_kernel_checker* checker);
/* `model`, unless it is null, is checked in the kernel's place: the same program, with more
 * expectations. Their masks, and the ranks of their bits, must be constants. */
TUTTI_API tutti_status tutti_kernel_checker_add(tutti_kernel_checker* checker,
                                                const tutti_program* kernel,
                                                const tutti_program* model, size_t* number);
/* Once for each stream that may launch kernels. A free one may yet end what seems a deadlock. */
TUTTI_API tutti_status tutti_kernel_checker_add_stream(tutti_kernel_checker* checker);
/* Runs the kernel now, on this thread. A fault gives TUTTI_ERROR_PROGRAM, and ends the
 * communicator. Each array holds as many arguments as the kernel takes. */
TUTTI_API tutti_status tutti_kernel_checker_run(tutti_kernel_checker* checker, size_t number,
                                                const uint64_t* arguments,
                                                const uint64_t* model_arguments);

/* The ring of last calls */

#define TUTTI_HISTORY_LENGTH 64

typedef struct tutti_call_record {
  uint64_t sequence; /* collectives count from 1; 0 for a message, or a call on a CUDA stream */
  uint64_t count;
  tutti_call_kind kind;
  tutti_dtype dtype;
  tutti_op op;
  int peer;              /* the root or the other rank, else -1 */
  const char* algorithm; /* static text; "cuda" on a CUDA stream; else empty for a message or a
                            refused call */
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
