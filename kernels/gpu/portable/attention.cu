// Attention on any GPU.
#include "kernels/gpu/portable/attention_split.h"
#include "kernels/gpu/portable/attention_tiled.h"

KERNEL(attention_split_f16, THREADS, 1, const brolly_split_attention_t arguments) {
  attend_split<PlainInstructions, half, BROLLY_SPLIT_HEADS, false>(arguments);
}

KERNEL(attention_split_f32, THREADS, 1, const brolly_split_attention_t arguments) {
  attend_split<PlainInstructions, float, BROLLY_SPLIT_HEADS, false>(arguments);
}

KERNEL(attention_tiled_f16, THREADS, 1, const brolly_tiled_attention_t arguments) {
  attend_tiled<LaneMatrix<PlainInstructions, half>, SPAN, false>(arguments);
}

KERNEL(attention_tiled_f32, THREADS, 1, const brolly_tiled_attention_t arguments) {
  attend_tiled<LaneMatrix<PlainInstructions, float>, SPAN, false>(arguments);
}
