// Attention over plain keys and values, on any GPU.
#include "kernels/gpu/portable/dot_attention.h"

KERNEL(dot_attention_f16, THREADS, 1, const brolly_dot_attention_t a) {
  attend_dot<LaneMatrix<PlainInstructions, half>, 32, 64, false>(a);
}

KERNEL(dot_attention_f32, THREADS, 1, const brolly_dot_attention_t a) {
  attend_dot<LaneMatrix<PlainInstructions, float>, 32, 64, false>(a);
}
