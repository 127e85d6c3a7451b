// Products on AMD's chips. The number in a name is the rows of x that a block takes.
#include "kernels/gpu/amd/matrix.h"
#include "kernels/gpu/portable/product_streamed.h"
#include "kernels/gpu/portable/product_tiled.h"

STREAMED_KERNEL(amd_streamed_1, AmdInstructions, half, 0, 1)
STREAMED_KERNEL(amd_streamed_1_q4, AmdInstructions, half, 4, 1)
STREAMED_KERNEL(amd_streamed_1_q8, AmdInstructions, half, 8, 1)
STREAMED_KERNEL(amd_streamed_4, AmdInstructions, half, 0, 4)
STREAMED_KERNEL(amd_streamed_4_q4, AmdInstructions, half, 4, 4)
STREAMED_KERNEL(amd_streamed_4_q8, AmdInstructions, half, 8, 4)

#if defined(__GFX9__) || defined(__GFX11__) || defined(__GFX12__)

KERNEL(amd_tiled_32, THREADS, 2, const brolly_row_product_t arguments) {
  multiply_tiled<AmdMatrix<half>, 32>(arguments);
}

KERNEL(amd_tiled_128, THREADS, 2, const brolly_row_product_t arguments) {
  multiply_tiled<AmdMatrix<half>, 128>(arguments);
}

#else

KERNEL(amd_tiled_dot2, THREADS, 2, const brolly_row_product_t arguments) {
  multiply_tiled<AmdMatrix<half>, 64>(arguments);
}

#endif

#if defined(__GFX9__)
KERNEL(amd_tiled_f32, THREADS, 1, const brolly_row_product_t arguments) {
  multiply_tiled<AmdMatrix<float>, 64>(arguments);
}
#endif
