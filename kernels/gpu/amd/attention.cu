// Attention on AMD's chips, for caches whose heads are whole, aligned pieces.
#include "kernels/gpu/amd/matrix.h"
#include "kernels/gpu/portable/attention_split.h"
#include "kernels/gpu/portable/attention_tiled.h"

KERNEL(amd_attention_split_4, THREADS, 2, const brolly_split_attention_t arguments) {
  attend_split<AmdInstructions, half, 4, true>(arguments);
}

KERNEL(amd_attention_split_8, THREADS, 2, const brolly_split_attention_t arguments) {
  attend_split<AmdInstructions, half, BROLLY_SPLIT_HEADS, true>(arguments);
}

KERNEL(amd_attention_tiled, THREADS, 2, const brolly_tiled_attention_t arguments) {
  attend_tiled<AmdMatrix<half>, 32, true>(arguments);
}

#if defined(__GFX9__)
KERNEL(amd_attention_tiled_f32, THREADS, 1, const brolly_tiled_attention_t arguments) {
  attend_tiled<AmdMatrix<float>, SPAN, true>(arguments);
}
#endif
