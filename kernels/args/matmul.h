// The tiled product of two tensors of which neither is a packed weight.
#ifndef BROLLY_KERNELS_ARGS_MATMUL_H_
#define BROLLY_KERNELS_ARGS_MATMUL_H_

#include "kernels/args/simple.h"

// Matrices whose lines, the rows of `a` or the columns of `b`, each run along the summed axis.
// Strides are in elements, and one of the last two is 1.
typedef struct brolly_factor_t {
  const void* data;
  int64_t batch_strides[BROLLY_MAX_RANK];
  int64_t line_stride;
  int64_t depth_stride;
} brolly_factor_t;

// y = a b. Tensors are aligned to their element only, and the struct has no padding.
typedef struct brolly_tiled_matmul_t {
  brolly_factor_t a;
  brolly_factor_t b;
  void* y;  // dense
  brolly_extent_t batches;
  int32_t m;  // this and the next two are at least 1
  int32_t n;
  int32_t k;
  brolly_type_t type;  // F16 or F32
} brolly_tiled_matmul_t;

// The outputs that a block takes.
enum {
  BROLLY_MATMUL_GPU_COLUMNS = 128,
  BROLLY_MATMUL_CPU_ROWS = 96,
  BROLLY_MATMUL_CPU_COLUMNS = 32,
  BROLLY_MATMUL_CPU_DEPTH = 128,
};

typedef struct brolly_matmul_scratch_t {
  float a[BROLLY_MATMUL_CPU_ROWS * BROLLY_MATMUL_CPU_DEPTH + BROLLY_MATMUL_CPU_COLUMNS];
  float b[BROLLY_MATMUL_CPU_DEPTH][BROLLY_MATMUL_CPU_COLUMNS];
  float sums[BROLLY_MATMUL_CPU_ROWS][BROLLY_MATMUL_CPU_COLUMNS];
} brolly_matmul_scratch_t;

typedef struct brolly_matmul_tile_t {
  int64_t a_start;  // of the tile's first line, in elements
  int64_t b_start;
  int64_t y_start;
  int32_t rows;  // from the tile's first on; they may go on past it
  int32_t columns;
} brolly_matmul_tile_t;

// Blocks go along the columns, then the rows, then the batches.
BROLLY_INLINE brolly_matmul_tile_t brolly_find_matmul_tile(const brolly_tiled_matmul_t* p,
                                                           int32_t block, int32_t rows,
                                                           int32_t columns) {
  int32_t across = (p->n - 1) / columns + 1;
  int32_t down = (p->m - 1) / rows + 1;
  int32_t column = block % across * columns;
  int32_t row = block / across % down * rows;
  int32_t batch = block / across / down;
  brolly_matmul_tile_t tile = {row * p->a.line_stride, column * p->b.line_stride,
                               ((int64_t)batch * p->m + row) * p->n + column, p->m - row,
                               p->n - column};
  for (int axis = 0; axis < p->batches.rank; ++axis) {
    int32_t dim = (int32_t)p->batches.dims[axis];
    tile.a_start += batch % dim * p->a.batch_strides[axis];
    tile.b_start += batch % dim * p->b.batch_strides[axis];
    batch /= dim;
  }
  return tile;
}

#endif  // BROLLY_KERNELS_ARGS_MATMUL_H_
