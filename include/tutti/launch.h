/* Launch descriptions: an operator's compute and communication as data, which can be stored, sent
 * to another process, and loaded into a graph. docs/launch.md has the whole story. */
#ifndef TUTTI_LAUNCH_H
#define TUTTI_LAUNCH_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Descriptions */

typedef TUTTI_ENUM(tutti_launch_kind){
    TUTTI_LAUNCH_COMPUTE = 0, /* runs `symbol` on block_dim workers */
    TUTTI_LAUNCH_SERVER = 1,  /* likewise, to serve kernels; with no symbol, the built-in server */
    TUTTI_LAUNCH_RECORD = 2,  /* the n-th record of a group releases its n-th wait */
    TUTTI_LAUNCH_WAIT = 3,
    TUTTI_LAUNCH_PROGRAM = 4, /* serves `groups`, with `program` if there is one */
    TUTTI_LAUNCH_FUSION = 5,  /* runs `parts` at once, as one item of its stream */
} tutti_launch_kind;

/* Zero it, then set struct_size, which is also the stride of an array of them. A field that the
 * kind does not take must stay zero. */
typedef struct tutti_launch {
  size_t struct_size;
  tutti_launch_kind kind;
  uint32_t stream;           /* a label: tasks that share it run in the order of the list */
  uint32_t block_dim;        /* compute and server: how many workers; 0 means 1 */
  const char* args_format;   /* not record or wait; it is parsed when the list is loaded */
  const char* library;       /* compute and server: a name, which nothing opens; may be null */
  const char* symbol;        /* compute and server */
  const char* const* groups; /* record and wait: one; program: none means all the operator's */
  size_t group_count;
  /* A collective's program runs the queued calls of its kind. A TUTTI_KERNEL instead serves
   * nobody: it runs once, on one group, with the argument block's 8-byte words as its arguments. */
  const tutti_program* program;
  const struct tutti_launch* parts; /* of the kinds compute, server and program */
  size_t part_count;
} tutti_launch;

/* Descriptions that have been checked. A list never changes, and any thread may read it. */
typedef struct tutti_launch_list tutti_launch_list;

/* Copies all that the descriptions point to. */
TUTTI_API tutti_status tutti_launch_list_create(const tutti_launch* launches, size_t count,
                                                tutti_launch_list** list);
/* Refuses bytes that are damaged, cut short or of a newer format. It loads and runs nothing. */
TUTTI_API tutti_status tutti_launch_list_parse(const void* bytes, size_t size,
                                               tutti_launch_list** list);
/* Null is allowed. */
TUTTI_API tutti_status tutti_launch_list_destroy(tutti_launch_list* list);

/* What these give lives as long as the list. */
TUTTI_API tutti_status tutti_launch_list_serialize(const tutti_launch_list* list,
                                                   const void** bytes, size_t* size);
/* 0 for null. */
TUTTI_API size_t tutti_launch_list_size(const tutti_launch_list* list);
/* Null if there is no such description. */
TUTTI_API const tutti_launch* tutti_launch_list_at(const tutti_launch_list* list, size_t index);

/* Argument formats, such as "{hi.hcom0*}{i0*}{i1*}{o0*}{ws*}{t}" */

typedef TUTTI_ENUM(tutti_arg_kind){
    TUTTI_ARG_INPUT = 0,            /* {iN*} */
    TUTTI_ARG_OUTPUT = 1,           /* {oN*} */
    TUTTI_ARG_WORKSPACE = 2,        /* {wsN*} */
    TUTTI_ARG_TILING = 3,           /* {t} */
    TUTTI_ARG_QUEUE = 4,            /* {hi.hcomN*} */
    TUTTI_ARG_VALUE = 5,            /* {#V} */
    TUTTI_ARG_INPUT_DESC = 6,       /* {i_descN} */
    TUTTI_ARG_OUTPUT_DESC = 7,      /* {o_descN} */
    TUTTI_ARG_INPUT_INSTANCE = 8,   /* {i_instanceN*} */
    TUTTI_ARG_OUTPUT_INSTANCE = 9,  /* {o_instanceN*} */
    TUTTI_ARG_PLACEHOLDER = 10,     /* {} */
    TUTTI_ARG_FFTS = 11,            /* {ffts_addr} */
    TUTTI_ARG_OVERFLOW = 12,        /* {overflow_addr} */
    TUTTI_ARG_TILING_TAIL = 13,     /* {t_ffts.tail} */
    TUTTI_ARG_TILING_NON_TAIL = 14, /* {t_ffts.non_tail} */
    TUTTI_ARG_PLACEHOLDER_32 = 15,  /* {.32b} */
    TUTTI_ARG_VALUE_32 = 16,        /* {#.32bV} */
} tutti_arg_kind;

/* Fields that the kind's spelling has no place for are ignored. */
typedef struct tutti_arg {
  tutti_arg_kind kind;
  int32_t index;  /* N; -1 for all, or for none */
  int folded;     /* no star follows N: the slot points to what would have stood in its place */
  uint64_t value; /* V */
} tutti_arg;

/* Their results are valid until this thread's next call of the same function. */
TUTTI_API tutti_status tutti_args_parse(const char* text, size_t length, const tutti_arg** args,
                                        size_t* count);
TUTTI_API tutti_status tutti_args_spell(const tutti_arg* args, size_t count, const char** text);

/* Kernels and servers */

typedef struct tutti_worker {
  uint32_t index;
  uint32_t count;
  size_t args_bytes;
} tutti_worker;

/* Each worker is a thread, and all share the argument block `args`. Anything but TUTTI_OK fails the
 * launch, with this thread's last error if the function set one. */
typedef tutti_status (*tutti_launch_function)(const void* args, const tutti_worker* worker);

/* Waits until all of the task's workers have called it. Pass the pointer that the function got. */
TUTTI_API tutti_status tutti_worker_barrier(const tutti_worker* worker);

/* The collectives that kernels ask of one group's server, in one launch. {hi.hcomN*} holds a
 * pointer to it. Calls are numbered from 0, and run in that order whichever worker puts them. Every
 * rank puts the same ones. */
typedef struct tutti_queue tutti_queue;

/* -1 for null. */
TUTTI_API int tutti_queue_rank(const tutti_queue* queue);
TUTTI_API int tutti_queue_size(const tutti_queue* queue);

/* For kernels. Checks and copies the call, and touches none of its buffers. */
TUTTI_API tutti_status tutti_queue_put(tutti_queue* queue, uint64_t number, const tutti_call* call);
/* The call's input is ready, and its buffers are the server's until it has run. */
TUTTI_API tutti_status tutti_queue_commit(tutti_queue* queue, uint64_t number);
/* Waits until the call has run. Even if this fails, the server has let go of its buffers. */
TUTTI_API tutti_status tutti_queue_wait(tutti_queue* queue, uint64_t number);
/* No worker will put or commit another call: waits for them all, and lets the server exit. The end
 * of the last kernel that has the queue does the same. */
TUTTI_API tutti_status tutti_queue_finish(tutti_queue* queue);

/* For servers. Gives each committed call to `handler`, in order, until the queue is finished. A
 * call has run when its handler returns. A null handler is tutti_queue_run. */
typedef tutti_status (*tutti_queue_handler)(void* context, tutti_queue* queue,
                                            const tutti_call* call);
TUTTI_API tutti_status tutti_queue_serve(tutti_queue* queue, tutti_queue_handler handler,
                                         void* context);
/* Runs any collective on the queue's communicator, in the launch's place in its order. A call made
 * on the communicator itself would come after the launch, and so never end. */
TUTTI_API tutti_status tutti_queue_run(tutti_queue* queue, const tutti_call* call);

/* Operators: what the names and numbers in a list stand for, on one rank */

/* A dense tensor. With no dimensions it has one element. */
typedef struct tutti_operand {
  void* data;
  const int64_t* shape;
  uint32_t dims;
  tutti_dtype dtype;
} tutti_operand;

/* What {i_descN} and {o_descN} point to. */
typedef struct tutti_operand_list {
  uint64_t count;
  const tutti_operand* operands;
} tutti_operand_list;

/* Only one thread may use an operator at a time. Graphs keep what they need of it. */
typedef struct tutti_operator tutti_operator;

TUTTI_API tutti_status tutti_operator_create(const char* name, tutti_operator** op);
/* Null is allowed. */
TUTTI_API tutti_status tutti_operator_destroy(tutti_operator* op);

/* Each declares the next input or output. `count` is 0 if it is optional and absent, and may be
 * over 1 if it is a list. Shapes are copied. */
TUTTI_API tutti_status tutti_operator_add_input(tutti_operator* op, const tutti_operand* operands,
                                                size_t count);
TUTTI_API tutti_status tutti_operator_add_output(tutti_operator* op, const tutti_operand* operands,
                                                 size_t count);
TUTTI_API tutti_status tutti_operator_add_workspace(tutti_operator* op, void* data, size_t bytes);
/* The kernel's parameters. They are copied. */
TUTTI_API tutti_status tutti_operator_set_tiling(tutti_operator* op, const void* data,
                                                 size_t bytes);
/* Groups count from 0, in the order in which they were first set. */
TUTTI_API tutti_status tutti_operator_set_group(tutti_operator* op, const char* name,
                                                tutti_comm* comm);
/* How long a worker waits while nothing moves, in seconds; 0: TUTTI_TIMEOUT; INFINITY: never. */
TUTTI_API tutti_status tutti_operator_set_timeout(tutti_operator* op, double seconds);

/* A list can run only the functions that these two provide. `library` may be null in the first. */
TUTTI_API tutti_status tutti_operator_set_function(tutti_operator* op, const char* library,
                                                   const char* symbol,
                                                   tutti_launch_function function);
/* Opens `path` with dlopen, which runs its initialisers. Descriptions that name `library` may then
 * run any function that it defines, so trust them as far as that. */
TUTTI_API tutti_status tutti_operator_load_library(tutti_operator* op, const char* library,
                                                   const char* path);

/* Adds the list as one node, which holds a node for each task. It refuses a format that does not
 * fit the operator, a function that was not provided, and tasks that would wait for each other. A
 * launch's bindings move the operator's tensors and workspaces. `node` may be null. */
TUTTI_API tutti_status tutti_graph_add_launches(tutti_graph* graph, const tutti_launch_list* list,
                                                const tutti_operator* op, tutti_node* node);

#ifdef __cplusplus
}
#endif

#endif
