// The product of two activations, a slab of the summed axis at a time.
#ifndef BROLLY_KERNELS_CPU_VECTOR_MATMUL_H_
#define BROLLY_KERNELS_CPU_VECTOR_MATMUL_H_

#include "kernels/args/matmul.h"
#include "kernels/cpu/vector/cache_append.h"
#include "kernels/cpu/vector/tile.h"

_Static_assert((int)BROLLY_MATMUL_CPU_COLUMNS == BROLLY_PANEL_LANES, "a tile is one panel wide");

// Columns past the last become zero.
static void stage_right(const brolly_tiled_matmul_t* p, int64_t start, int64_t columns,
                        int64_t depth, brolly_matmul_scratch_t* scratch) {
  if (columns < BROLLY_PANEL_LANES) memset(scratch->b, 0, sizeof(scratch->b));
  if (p->b.line_stride == 1) {
    for (int64_t d = 0; d < depth; ++d) {
      widen(p->b.data, start + d * p->b.depth_stride, columns, p->type, scratch->b[d]);
    }
    return;
  }
  for (int64_t column = 0; column < columns; ++column) {
    float line[BROLLY_MATMUL_CPU_DEPTH] = {0};
    widen(p->b.data, start + column * p->b.line_stride, depth, p->type, line);
    for (int64_t d = 0; d < depth; ++d) scratch->b[d][column] = line[d];
  }
}

// Floats are read where they lie. Halves are widened, and keep their order.
static tile_product_t stage_left(const brolly_tiled_matmul_t* p, int64_t start, int64_t rows,
                                 int64_t depth, brolly_matmul_scratch_t* scratch) {
  tile_product_t t = {scratch->a,    p->a.line_stride, p->a.depth_stride,
                      scratch->b[0], scratch->sums[0], depth};
  if (p->type == BROLLY_TYPE_F32) {
    t.scalars = (const float*)p->a.data + start;
    return t;
  }
  bool is_along = p->a.depth_stride == 1;
  int64_t length = is_along ? depth : rows;
  int64_t* stride = is_along ? &t.row_stride : &t.depth_stride;
  for (int64_t run = 0; run < (is_along ? rows : depth); ++run) {
    widen(p->a.data, start + run * *stride, length, p->type, scratch->a + run * length);
  }
  *stride = length;
  return t;
}

VECTOR_KERNEL(matmul) {
  const brolly_tiled_matmul_t* p = arguments;
  brolly_matmul_scratch_t* scratch = block->scratch;
  brolly_matmul_tile_t tile = brolly_find_matmul_tile(p, (int32_t)block->index[0],
                                                      BROLLY_MATMUL_CPU_ROWS, BROLLY_PANEL_LANES);
  int64_t rows = brolly_min(tile.rows, BROLLY_MATMUL_CPU_ROWS);
  int64_t columns = brolly_min(tile.columns, BROLLY_PANEL_LANES);
  for (int64_t first = 0; first < p->k; first += BROLLY_MATMUL_CPU_DEPTH) {
    int64_t depth = brolly_min(p->k - first, BROLLY_MATMUL_CPU_DEPTH);
    stage_right(p, tile.b_start + first * p->b.depth_stride, columns, depth, scratch);
    tile_product_t t =
        stage_left(p, tile.a_start + first * p->a.depth_stride, rows, depth, scratch);
    t.accumulates = first > 0;
    multiply_tile(t, rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    narrow(scratch->sums[row], 1, columns, p->type, p->y, tile.y_start + row * p->n);
  }
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_MATMUL_H_
