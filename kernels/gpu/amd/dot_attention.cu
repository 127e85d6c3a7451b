// Attention over plain keys and values on AMD's chips, for heads that are whole, aligned pieces.
// The number in a name is the channels of the output that a block writes.
#include "kernels/gpu/amd/matrix.h"
#include "kernels/gpu/portable/dot_attention.h"

KERNEL(amd_dot_attention_64, THREADS, 2, const brolly_dot_attention_t a) {
  attend_dot<AmdMatrix<half>, 32, 64, true>(a);
}

KERNEL(amd_dot_attention_128, THREADS, 2, const brolly_dot_attention_t a) {
  attend_dot<AmdMatrix<half>, 32, 128, true>(a);
}

#if defined(__GFX9__)
KERNEL(amd_dot_attention_f32, THREADS, 1, const brolly_dot_attention_t a) {
  attend_dot<AmdMatrix<float>, 32, 64, true>(a);
}
#endif
