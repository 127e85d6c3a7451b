// Products and attention in bf16, on any GPU. They compute in fp32.
#include "kernels/gpu/portable/attention_split.h"
#include "kernels/gpu/portable/attention_tiled.h"
#include "kernels/gpu/portable/product_streamed.h"
#include "kernels/gpu/portable/product_tiled.h"

STREAMED_KERNEL(product_streamed_bf16, PlainInstructions, bfloat, 0, 1)
STREAMED_KERNEL(product_streamed_bf16_q4, PlainInstructions, bfloat, 4, 1)
STREAMED_KERNEL(product_streamed_bf16_q8, PlainInstructions, bfloat, 8, 1)

KERNEL(product_tiled_bf16, THREADS, 1, const brolly_row_product_t arguments) {
  multiply_tiled<LaneMatrix<PlainInstructions, bfloat>, 64>(arguments);
}

KERNEL(attention_split_bf16, THREADS, 1, const brolly_split_attention_t arguments) {
  attend_split<PlainInstructions, bfloat, BROLLY_SPLIT_HEADS, false>(arguments);
}

KERNEL(attention_tiled_bf16, THREADS, 1, const brolly_tiled_attention_t arguments) {
  attend_tiled<LaneMatrix<PlainInstructions, bfloat>, SPAN, false>(arguments);
}
