// The product of two activations, a slab of the summed axis at a time.
#ifndef BROLLY_KERNELS_GEMM_SIMD_MATMUL_H_
#define BROLLY_KERNELS_GEMM_SIMD_MATMUL_H_

#include "kernels/attention/simd_kv_append.h"
#include "kernels/gemm/cpu_args.h"
#include "kernels/gemm/cpu_matmul_args.h"
#include "kernels/gemm/simd_epilogue.h"
#include "kernels/gemm/simd_tile.h"

_Static_assert((int)BROLLY_MATMUL_CPU_COLUMNS == BROLLY_PANEL_LANES, "a tile is one panel wide");

// Columns past the last become zero.
static void stage_right(const brolly_gemm_t* p, int64_t start, int64_t columns, int64_t depth,
                        brolly_matmul_scratch_t* scratch) {
  if (columns < BROLLY_PANEL_LANES) memset(scratch->b, 0, sizeof(scratch->b));
  if (p->b.is_transposed) {
    for (int64_t d = 0; d < depth; ++d) {
      widen(p->b.data, start + d * brolly_k_stride(&p->b), columns, p->epilogue.type,
            scratch->b[d]);
    }
    return;
  }
  for (int64_t column = 0; column < columns; ++column) {
    float line[BROLLY_MATMUL_CPU_DEPTH] = {0};
    widen(p->b.data, start + column * brolly_line_stride(&p->b), depth, p->epilogue.type, line);
    for (int64_t d = 0; d < depth; ++d) scratch->b[d][column] = line[d];
  }
}

// Floats are read where they lie. Halves are widened, and keep their order.
static tile_product_t stage_left(const brolly_gemm_t* p, int64_t start, int64_t rows, int64_t depth,
                                 brolly_matmul_scratch_t* scratch) {
  tile_product_t t = {scratch->a,    brolly_line_stride(&p->a), brolly_k_stride(&p->a),
                      scratch->b[0], scratch->sums[0],          depth};
  if (p->epilogue.type == BROLLY_TYPE_F32) {
    t.scalars = (const float*)p->a.data + start;
    return t;
  }
  bool is_along = !p->a.is_transposed;
  int64_t length = is_along ? depth : rows;
  int64_t* stride = is_along ? &t.row_stride : &t.depth_stride;
  for (int64_t run = 0; run < (is_along ? rows : depth); ++run) {
    widen(p->a.data, start + run * *stride, length, p->epilogue.type, scratch->a + run * length);
  }
  *stride = length;
  return t;
}

VECTOR_KERNEL(matmul) {
  const brolly_gemm_t* p = arguments;
  brolly_matmul_scratch_t* scratch = block->scratch;
  int64_t across = brolly_ceil_div(p->n, BROLLY_PANEL_LANES);
  int64_t down = brolly_ceil_div(p->m, BROLLY_MATMUL_CPU_ROWS);
  int64_t column = block->index[0] % across * BROLLY_PANEL_LANES;
  int64_t first_row = block->index[0] / across % down * BROLLY_MATMUL_CPU_ROWS;
  int32_t batch = (int32_t)(block->index[0] / across / down);
  int64_t a_start =
      brolly_batch_offset(&p->batches, 0, batch) + first_row * brolly_line_stride(&p->a);
  int64_t b_start = brolly_batch_offset(&p->batches, 1, batch) + column * brolly_line_stride(&p->b);
  int64_t rows = brolly_min(p->m - first_row, BROLLY_MATMUL_CPU_ROWS);
  int64_t columns = brolly_min(p->n - column, BROLLY_PANEL_LANES);
  for (int64_t first = 0; first < p->k; first += BROLLY_MATMUL_CPU_DEPTH) {
    int64_t depth = brolly_min(p->k - first, BROLLY_MATMUL_CPU_DEPTH);
    stage_right(p, b_start + first * brolly_k_stride(&p->b), columns, depth, scratch);
    tile_product_t t =
        stage_left(p, a_start + first * brolly_k_stride(&p->a), rows, depth, scratch);
    t.accumulates = first > 0;
    multiply_tile(t, rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    int64_t at = ((int64_t)batch * p->m + first_row + row) * p->n + column;
    for (int64_t lane = 0; lane < columns; lane += LANES) {
      const float* sums = scratch->sums[row] + lane;
      store_outputs(&p->epilogue, at + lane, column + lane, columns - lane, sums, sums);
    }
  }
}

#endif  // BROLLY_KERNELS_GEMM_SIMD_MATMUL_H_
