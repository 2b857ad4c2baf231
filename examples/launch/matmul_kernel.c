/* A compute kernel: y = bias + the sum over ranks of x w. Each finished tile of rows is reduced by
 * the server while the workers compute the next ones.
 *
 *   cc -O2 -shared -fPIC matmul_kernel.c $(pkg-config --cflags --libs tutti) -o libmatmul_kernel.so
 */
#include <tutti/launch.h>

#include "matmul_tiling.h"

/* {hi.hcom0*}{i0*}{i1*}{i2*}{o0*}{ws*}{t} */
typedef struct matmul_args {
  tutti_queue* queue;
  const float* x;
  const float* w;
  const float* bias; /* null if there is none */
  float* y;
  float* partial; /* the workspace, as large as y */
  const matmul_tiling* tiling;
} matmul_args;

static void multiply_row(const matmul_args* args, size_t row, const float* bias) {
  const size_t depth = args->tiling->depth, columns = args->tiling->columns;
  float* sums = args->partial + row * columns;
  for (size_t j = 0; j < columns; ++j) sums[j] = bias != NULL ? bias[j] : 0;
  for (size_t k = 0; k < depth; ++k) {
    const float factor = args->x[row * depth + k];
    for (size_t j = 0; j < columns; ++j) sums[j] += factor * args->w[k * columns + j];
  }
}

tutti_status matmul_all_reduce(const void* block, const tutti_worker* worker) {
  if (worker->args_bytes != sizeof(matmul_args)) {
    return tutti_fail(TUTTI_ERROR_INVALID_ARGUMENT, "the argument format is not this kernel's.");
  }
  const matmul_args* args = block;
  const matmul_tiling* tiling = args->tiling;
  const float* bias = tutti_queue_rank(args->queue) == 0 ? args->bias : NULL;

  for (size_t tile = worker->index; tile * tiling->tile_rows < tiling->rows;
       tile += worker->count) {
    const size_t first = tile * tiling->tile_rows;
    const size_t left = tiling->rows - first;
    const size_t rows = left < tiling->tile_rows ? left : tiling->tile_rows;
    const tutti_call sum = {.struct_size = sizeof sum,
                            .kind = TUTTI_ALL_REDUCE,
                            .dtype = TUTTI_FLOAT32,
                            .op = TUTTI_SUM,
                            .in = args->partial + first * tiling->columns,
                            .out = args->y + first * tiling->columns,
                            .count = rows * tiling->columns};
    /* The tile's number orders its call, so ranks agree whichever worker is the fastest. */
    tutti_status status = tutti_queue_put(args->queue, tile, &sum);
    if (status != TUTTI_OK) return status;
    for (size_t row = first; row < first + rows; ++row) multiply_row(args, row, bias);
    status = tutti_queue_commit(args->queue, tile);
    if (status != TUTTI_OK) return status;
  }
  return TUTTI_OK; /* the task ends when all its calls have run */
}
