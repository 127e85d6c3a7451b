// NumPy's rules for the product of two tensors.
#ifndef BROLLY_PRIMS_GEMM_SHAPES_H_
#define BROLLY_PRIMS_GEMM_SHAPES_H_

#include "kernels/gemm/gemm_args.h"
#include "src/graph/shape.h"

typedef struct brolly_matmul_shapes_t {
  brolly_shape_t batches[2];  // of a, then b
  brolly_shape_t batch;
  brolly_shape_t result;
  int64_t m;
  int64_t n;
  int64_t k;
} brolly_matmul_shapes_t;

brolly_status_t brolly_multiply_shapes(const brolly_shape_t* a, const brolly_shape_t* b,
                                       brolly_matmul_shapes_t* out_shapes);

// Joins the batch axes that continue each other in both operands. Fails if too many are left.
bool brolly_merge_batches(const brolly_shape_t* batch, const int64_t* a_strides,
                          const int64_t* b_strides, brolly_batches_t* out_batches);

#endif  // BROLLY_PRIMS_GEMM_SHAPES_H_
