// The inner loop of every product of two float matrices, in prefill and in its attention.
#ifndef BROLLY_KERNELS_GEMM_SIMD_TILE_H_
#define BROLLY_KERNELS_GEMM_SIMD_TILE_H_

#include "kernels/arch/simd.h"
#include "kernels/gemm/cpu_args.h"

// sums[r][lane] (+)= the sum over d of scalars[r * row_stride + d * depth_stride] * panel[d][lane]
typedef struct tile_product_t {
  const float* scalars;
  int64_t row_stride;
  int64_t depth_stride;
  const float* panel;
  float* sums;
  int64_t depth;
  bool accumulates;
} tile_product_t;

INLINE void multiply_strip_pair(tile_product_t t, int64_t first_row, int64_t lane, int height) {
  floats_t sums[TILE_HEIGHT][2];
  UNROLL for (int row = 0; row < height; ++row) sums[row][0] = sums[row][1] = splat(0);
  const float* scalars = t.scalars + first_row * t.row_stride;
  for (int64_t d = 0; d < t.depth; ++d) {
    floats_t left = load_floats(t.panel + d * BROLLY_PANEL_LANES + lane);
    floats_t right = load_floats(t.panel + d * BROLLY_PANEL_LANES + lane + LANES);
    UNROLL for (int row = 0; row < height; ++row) {
      floats_t scalar = splat(scalars[row * t.row_stride + d * t.depth_stride]);
      sums[row][0] = multiply_add(scalar, left, sums[row][0]);
      sums[row][1] = multiply_add(scalar, right, sums[row][1]);
    }
  }
  UNROLL for (int row = 0; row < height; ++row) {
    UNROLL for (int64_t half = 0; half < 2; ++half) {
      float* out = t.sums + (first_row + row) * BROLLY_PANEL_LANES + lane + half * LANES;
      store_floats(out, t.accumulates ? sums[row][half] + load_floats(out) : sums[row][half]);
    }
  }
}

// Takes `height` rows at a time while it can, and returns the first row that is left.
INLINE int64_t multiply_rows(tile_product_t t, int64_t row, int64_t rows, int height) {
  for (; row + height <= rows; row += height) {
    for (int64_t lane = 0; lane < BROLLY_PANEL_LANES; lane += (int64_t)2 * LANES) {
      multiply_strip_pair(t, row, lane, height);
    }
  }
  return row;
}

INLINE void multiply_tile(tile_product_t t, int64_t rows) {
  int64_t row = multiply_rows(t, 0, rows, TILE_HEIGHT);
  row = multiply_rows(t, row, rows, 4);
  multiply_rows(t, row, rows, 1);
}

#endif  // BROLLY_KERNELS_GEMM_SIMD_TILE_H_
