// The product of vectors and tiny matrices, and the transcoding of weights, an item at a time.
#include "kernels/arch/dialect_cpu.h"
#include "kernels/arch/element.h"
#include "kernels/extent.h"
#include "kernels/gemm/cpu_matmul_args.h"
#include "kernels/gemm/transcode.h"

DEVICE void multiply_item(const brolly_gemm_t* g, int64_t item) {
  enum { ROWS = BROLLY_SMALL_MATMUL_ROWS };
  brolly_type_t type = g->epilogue.type;
  int64_t items_in_row = brolly_ceil_div(g->n, LANES);
  int64_t bands = brolly_ceil_div(g->m, ROWS);
  int64_t column = item % items_in_row * LANES;
  int64_t first_row = item / items_in_row % bands * ROWS;
  int32_t batch = (int32_t)(item / items_in_row / bands);
  int64_t rows = brolly_min(g->m - first_row, ROWS);
  int64_t a_start = brolly_batch_offset(&g->batches, 0, batch);
  int64_t b_start = brolly_batch_offset(&g->batches, 1, batch) + column;
  int count = lanes_within(g->n - column);
  float sums[ROWS][LANES];
  for (int row = 0; row < ROWS; ++row) FOR_LANES(i, count) sums[row][i] = 0.0f;
  for (int64_t k = 0; k < g->k; ++k) {
    float b[LANES];
    load_floats(b, count, g->b.data, type, b_start + k * brolly_k_stride(&g->b));
    for (int row = 0; row < rows; ++row) {
      int64_t at = (first_row + row) * brolly_line_stride(&g->a) + k * brolly_k_stride(&g->a);
      float a = load_float(g->a.data, type, a_start + at);
      FOR_LANES(i, count) sums[row][i] += a * b[i];
    }
  }
  for (int row = 0; row < rows; ++row) {
    FOR_LANES(i, count) sums[row][i] *= g->epilogue.scale;
    store_floats(sums[row], count, g->epilogue.y, type,
                 ((int64_t)batch * g->m + first_row + row) * g->n + column);
  }
}

ITEM_KERNEL(cpu_small_matmul, brolly_small_matmul_t, multiply_item(&a->gemm, item))
ITEM_KERNEL(cpu_transcode, brolly_transcode_t, transcode_item(a, item))
