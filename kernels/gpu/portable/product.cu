// Products on any GPU.
#include "kernels/gpu/portable/product_streamed.h"
#include "kernels/gpu/portable/product_tiled.h"

STREAMED_KERNEL(product_streamed_f16, PlainInstructions, half, 0, 1)
STREAMED_KERNEL(product_streamed_f16_q4, PlainInstructions, half, 4, 1)
STREAMED_KERNEL(product_streamed_f16_q8, PlainInstructions, half, 8, 1)
STREAMED_KERNEL(product_streamed_f32, PlainInstructions, float, 0, 1)
STREAMED_KERNEL(product_streamed_f32_q4, PlainInstructions, float, 4, 1)
STREAMED_KERNEL(product_streamed_f32_q8, PlainInstructions, float, 8, 1)

KERNEL(product_tiled_f16, THREADS, 1, const brolly_row_product_t arguments) {
  multiply_tiled<LaneMatrix<PlainInstructions, half>, 64>(arguments);
}

KERNEL(product_tiled_f32, THREADS, 1, const brolly_row_product_t arguments) {
  multiply_tiled<LaneMatrix<PlainInstructions, float>, 64>(arguments);
}
