/* Dispatch and combine, for a mixture of experts. docs/moe.md gives the order of the rows and of
 * the sums. Streams, requests and failures are as in tutti.h, and every call here that takes a
 * communicator or moves rows is one collective in that communicator's order. */
#ifndef TUTTI_MOE_H
#define TUTTI_MOE_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where each token of one batch goes. It never changes, and any thread may use it, any number of
 * times. */
typedef struct tutti_routing tutti_routing;

typedef TUTTI_ENUM(tutti_row_layout){
    TUTTI_EXPERT_MAJOR = 0, /* a row for each token that an expert gets, expert by expert */
    TUTTI_FLAT = 1,         /* a row for each token that any of the rank's experts gets */
} tutti_row_layout;

/* Zero it, then set struct_size. The first four fields after that are equal on all ranks. */
typedef struct tutti_routing_options {
  size_t struct_size;
  int experts; /* of all ranks together; rank 0 has the first ones */
  int top_k;   /* choices for each token */
  /* By rank, and 0 is allowed. Null: shared out evenly, with any more on the first ranks. */
  const int* experts_per_rank;
  tutti_row_layout layout;
  size_t alignment; /* each expert's rows are filled up with zeros to a multiple of this */
  size_t capacity;  /* the most rows that this rank takes, padding included; 0: any number */
} tutti_routing_options;

/* `choices` holds top_k experts for each of this rank's tokens, with -1 for none. A bad index, an
 * exceeded capacity and options that differ fail on every rank, and leave `comm` usable. */
TUTTI_API tutti_status tutti_routing_create(tutti_comm* comm, const tutti_routing_options* options,
                                            const int64_t* choices, size_t tokens,
                                            tutti_routing** routing);
/* Local. Calls that are under way, and graphs, go on. Null is allowed. */
TUTTI_API tutti_status tutti_routing_destroy(tutti_routing* routing);

/* What this rank receives. */
typedef struct tutti_routing_info {
  size_t rows; /* padding included */
  int first_expert;
  int local_experts;
  const int64_t* expert_counts;  /* by local expert: how often it was chosen */
  const int64_t* expert_offsets; /* by local expert: its first row. Null if the layout is flat */
  const int64_t* rank_counts;    /* by rank: the rows that come from there */
  /* Expert-major, by row: which of its token's choices it is, or -1 for padding. Else null. */
  const int64_t* row_choices;
  /* Flat, top_k for each row: its token's choices as local experts, or -1. Else null. */
  const int64_t* row_experts;
} tutti_routing_info;

/* Valid as long as the routing. Null for null. */
TUTTI_API const tutti_routing_info* tutti_routing_describe(const tutti_routing* routing);

/* Flags */
/* Rows travel as `format`, with a float32 scale for each 128 values. */
#define TUTTI_MOE_QUANTISED 1U
/* A combine of expert-major rows multiplies each by its weight. */
#define TUTTI_MOE_WEIGHTED 2U

/* Zero it, then set struct_size. All but the pointers are equal on all ranks. */
typedef struct tutti_moe_call {
  size_t struct_size;
  const void* in;
  void* out;         /* disjoint from `in` */
  size_t hidden;     /* elements in a row */
  tutti_dtype dtype; /* float32, bfloat16 or float16 */
  unsigned flags;
  tutti_dtype format;   /* TUTTI_INT8, TUTTI_FLOAT8_E4M3 or TUTTI_FLOAT8_E5M2 */
  const float* weights; /* laid out as the routing's choices; a buffer, read when the call runs */
} tutti_moe_call;

/* `in` has a row for each token of this rank, and `out` gets tutti_routing_info.rows. */
TUTTI_API tutti_status tutti_dispatch(const tutti_routing* routing, const tutti_moe_call* call,
                                      tutti_stream* stream);
/* The way back: each token's row of `out` gets the sum of its rows in all ranks' `in`. */
TUTTI_API tutti_status tutti_combine(const tutti_routing* routing, const tutti_moe_call* call,
                                     tutti_stream* stream);

/* As tutti_start. Finish them with tutti_request_wait. */
TUTTI_API tutti_status tutti_dispatch_start(const tutti_routing* routing,
                                            const tutti_moe_call* call, tutti_request** request);
TUTTI_API tutti_status tutti_combine_start(const tutti_routing* routing, const tutti_moe_call* call,
                                           tutti_request** request);

#ifdef __cplusplus
}
#endif

#endif
