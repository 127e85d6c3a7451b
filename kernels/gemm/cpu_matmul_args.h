// brolly_gemm_t of strided matrices on the CPU, which needs no schedule.
#ifndef BROLLY_KERNELS_GEMM_CPU_MATMUL_ARGS_H_
#define BROLLY_KERNELS_GEMM_CPU_MATMUL_ARGS_H_

#include "kernels/gemm/gemm_args.h"
#include "kernels/items.h"

// A block's outputs, and how much of k it takes at a time. Blocks go along the columns, then the
// rows, then the batches.
enum {
  BROLLY_MATMUL_CPU_ROWS = 96,
  BROLLY_MATMUL_CPU_COLUMNS = 32,
  BROLLY_MATMUL_CPU_DEPTH = 128,
};

typedef struct brolly_matmul_scratch_t {
  float a[BROLLY_MATMUL_CPU_ROWS * BROLLY_MATMUL_CPU_DEPTH + BROLLY_MATMUL_CPU_COLUMNS];
  float b[BROLLY_MATMUL_CPU_DEPTH][BROLLY_MATMUL_CPU_COLUMNS];
  float sums[BROLLY_MATMUL_CPU_ROWS][BROLLY_MATMUL_CPU_COLUMNS];
} brolly_matmul_scratch_t;

#define BROLLY_SMALL_MATMUL_ROWS 4

// For vectors and tiny matrices. b is transposed or has one line, and the epilogue only scales. An
// item is one set of lanes in each of BROLLY_SMALL_MATMUL_ROWS rows.
typedef struct brolly_small_matmul_t {
  brolly_work_t work;
  brolly_gemm_t gemm;
} brolly_small_matmul_t;

static inline int64_t brolly_line_stride(const brolly_matrix_t* matrix) {
  return matrix->is_transposed ? 1 : matrix->stride;
}

static inline int64_t brolly_k_stride(const brolly_matrix_t* matrix) {
  return matrix->is_transposed ? matrix->stride : 1;
}

#endif  // BROLLY_KERNELS_GEMM_CPU_MATMUL_ARGS_H_
