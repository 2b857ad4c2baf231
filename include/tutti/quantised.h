/* Collectives that send one byte for each value. docs/quantised.md gives their arithmetic and their
 * error bound. Streams, buffers and failures are as in tutti.h, and each call is one collective in
 * the communicator's order. */
#ifndef TUTTI_QUANTISED_H
#define TUTTI_QUANTISED_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What one rank remembers from a call to the next: scales, and the errors to feed back. Keep one
 * for each tensor. It serves one call at a time, and starts afresh when a call is unlike the last.
 */
typedef struct tutti_quant_state tutti_quant_state;

TUTTI_API tutti_status tutti_quant_state_create(tutti_quant_state** state);
/* Queued calls and graphs that use it go on. Null is allowed. */
TUTTI_API tutti_status tutti_quant_state_destroy(tutti_quant_state* state);

/* Flags; both need a state. */
/* A block takes its scale from the previous call's values, unless it has outgrown them. */
#define TUTTI_QUANT_DELAYED 1U
/* What rounding loses is added to the next call's values. */
#define TUTTI_QUANT_ERROR_FEEDBACK 2U

#define TUTTI_QUANT_MAX_BLOCK 4096

/* Zero it, then set struct_size; a field left at zero takes its default. All but the state must be
 * equal on all ranks. */
typedef struct tutti_quant_options {
  size_t struct_size;
  tutti_dtype format; /* TUTTI_INT8, TUTTI_FLOAT8_E4M3 or TUTTI_FLOAT8_E5M2 */
  unsigned flags;
  size_t block;       /* the values that share a float32 scale; default 128 */
  size_t least_bytes; /* a call whose longer buffer is shorter is not quantised; default 64 KiB, or
                         1 MiB if all ranks are on one host */
  tutti_quant_state* state;
} tutti_quant_options;

/* Like their namesakes in tutti.h, for float32, bfloat16 and float16, and for TUTTI_SUM and
 * TUTTI_AVERAGE. `options` may be null. */
TUTTI_API tutti_status tutti_quantised_all_reduce(tutti_comm* comm, const void* in, void* out,
                                                  size_t count, tutti_dtype dtype, tutti_op op,
                                                  const tutti_quant_options* options,
                                                  tutti_stream* stream);
TUTTI_API tutti_status tutti_quantised_reduce_scatter(tutti_comm* comm, const void* in, void* out,
                                                      size_t count_per_rank, tutti_dtype dtype,
                                                      tutti_op op,
                                                      const tutti_quant_options* options,
                                                      tutti_stream* stream);
/* A rank's own block is rounded like the others, so that all ranks hold the same bits. */
TUTTI_API tutti_status tutti_quantised_all_gather(tutti_comm* comm, const void* in, void* out,
                                                  size_t count_per_rank, tutti_dtype dtype,
                                                  const tutti_quant_options* options,
                                                  tutti_stream* stream);

/* How a caller's int8 stands for a real number: (x + offset) * scale. Element i is of channel
 * i % channels. Each rank has its own arrays, which are buffers: they are read when the call runs.
 * Zero it, then set struct_size. */
typedef struct tutti_quant_scales {
  size_t struct_size;
  tutti_dtype dtype;   /* of both arrays: float32, bfloat16 or float16 */
  size_t channels;     /* 1: one scale for the tensor. It divides the count, and is equal on all */
  const void* scale;   /* one for each channel */
  const void* offset;  /* null if offset_count is 0 */
  size_t offset_count; /* 0, 1 or `channels` */
} tutti_quant_scales;

/* Sums in float32 what the ranks' int8 stand for, and rounds once to `out_dtype`: float32, bfloat16
 * or float16. `out` is disjoint from the other buffers. */
TUTTI_API tutti_status tutti_dequantised_all_reduce(tutti_comm* comm, const int8_t* in, void* out,
                                                    size_t count, tutti_dtype out_dtype,
                                                    const tutti_quant_scales* scales,
                                                    tutti_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
