/* What the host tells the kernel. */
#pragma once

#include <stddef.h>

/* x is rows by depth, w is depth by columns, and y is rows by columns. */
typedef struct matmul_tiling {
  size_t rows;
  size_t depth;
  size_t columns;
  size_t tile_rows;
} matmul_tiling;
