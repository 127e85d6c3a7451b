// The product of two activations on any GPU.
#include "kernels/gpu/portable/matmul.h"

KERNEL(matmul_tiled_f16, THREADS, 1, const brolly_tiled_matmul_t p) {
  multiply_activations<MatrixWaves<LaneMatrix<PlainInstructions, half>, 64>>(p);
}

KERNEL(matmul_tiled_f32, THREADS, 1, const brolly_tiled_matmul_t p) {
  multiply_activations<MatrixWaves<LaneMatrix<PlainInstructions, float>, 64>>(p);
}
