/* Computation fused with a collective: finished tiles travel while later ones are computed.
 *
 * Each call holds one place in the communicator's order, takes a null stream too, and can be
 * captured. Matrices are packed in rows. docs/fused.md gives the arithmetic and the tiling. */
#ifndef TUTTI_FUSED_H
#define TUTTI_FUSED_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Callbacks run one at a time, on the thread that runs the stream, and must make no collective call
 * on the same communicator. Anything but TUTTI_OK fails the call as a host function does, and the
 * peers are told. A `release` may be null. */

/* Matrix products */

/* a * weight + bias. Zero it, then set struct_size. Outputs are disjoint from inputs. */
typedef struct tutti_product {
  size_t struct_size;
  tutti_dtype dtype; /* of all operands: float32, bfloat16 or float16 */
  int transposed;    /* the weight is n x k, as a Linear layer keeps it */
  size_t m;
  size_t k;
  size_t n;
  const void* a;        /* m x k */
  const void* weight;   /* k x n */
  size_t weight_stride; /* elements from one of its rows to the next; 0: packed */
  const void* bias;     /* n; may be null */
  void* out;
  void* gathered; /* may be null; all_gather_matmul leaves all ranks' `a` here */
  size_t tiles;   /* about how many, equal on all ranks; 0: automatic */
  /* If given, it computes in place of the matrix library. `part` is a product of its own, of which
   * the fields up to `out` are set, weight_stride included. */
  tutti_status (*multiply)(void* context, const struct tutti_product* part);
  void* context;
  tutti_release_function release;
} tutti_product;

/* Loads the matrix library, as the first product does, and names its file. The text is static. */
TUTTI_API tutti_status tutti_matmul_library(const char** name);

/* Local. `out` is m x n. */
TUTTI_API tutti_status tutti_matmul(const tutti_product* product, tutti_stream* stream);

/* These two sum the ranks' products, and add the bias once: only rank 0's is read. Ranks may differ
 * in k. Here `out` is m x n. */
TUTTI_API tutti_status tutti_matmul_all_reduce(tutti_comm* comm, const tutti_product* product,
                                               tutti_stream* stream);
/* m is a multiple of the number of ranks, and `out` gets this rank's share of the rows. */
TUTTI_API tutti_status tutti_matmul_reduce_scatter(tutti_comm* comm, const tutti_product* product,
                                                   tutti_stream* stream);

/* Multiplies all ranks' `a`, stacked in rank order, by this rank's weight, and adds this rank's
 * bias. `out` has m rows for each rank. Ranks may differ in n. */
TUTTI_API tutti_status tutti_all_gather_matmul(tutti_comm* comm, const tutti_product* product,
                                               tutti_stream* stream);

/* The general form */

/* A collective on rows. Its input comes from `in` or from `produce`, and its output goes to `out`,
 * to `consume` or to both. Zero it, then set struct_size. */
typedef struct tutti_tiled_call {
  size_t struct_size;
  tutti_call_kind kind; /* TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER or TUTTI_ALL_GATHER */
  tutti_dtype dtype;
  tutti_op op;
  size_t rows; /* of one rank's block: rows * row_length is the plain collective's count */
  size_t row_length;
  size_t tile_rows; /* the most that a callback gets at once, equal on all ranks; 0: automatic */
  const void* in;
  void* out;
  /* Fills `tile` with rows of the input. Each row comes once, in no stated order. */
  tutti_status (*produce)(void* context, size_t first_row, size_t rows, void* tile);
  /* Likewise, is shown rows of the output. Neither callback may keep `tile`. */
  tutti_status (*consume)(void* context, size_t first_row, size_t rows, const void* tile);
  void* context;
  tutti_release_function release;
} tutti_tiled_call;

TUTTI_API tutti_status tutti_submit_tiled(tutti_comm* comm, const tutti_tiled_call* call,
                                          tutti_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
