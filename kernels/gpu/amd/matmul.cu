// The product of two activations on AMD's chips.
#include "kernels/gpu/amd/matrix.h"
#include "kernels/gpu/portable/matmul.h"

// Allowed all the registers of RDNA 3, clang hoists loads until it spills.
KERNEL(amd_matmul_f16, THREADS, WAVE_SIZE == 64 ? 2 : 3, const brolly_tiled_matmul_t p) {
  multiply_activations<MatrixWaves<AmdMatrix<half>, 64>>(p);
}

#if defined(__GFX9__)
KERNEL(amd_matmul_f32, THREADS, 1, const brolly_tiled_matmul_t p) {
  multiply_activations<MatrixWaves<AmdMatrix<float>, 64>>(p);
}
#endif
