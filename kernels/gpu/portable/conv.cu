// Convolution in fp32 on any GPU. A name gives the pixels and channels of a tile.
#include "kernels/gpu/portable/conv_tiled.h"

KERNEL(conv_f32_128x64, THREADS, 1, const brolly_conv_t a) {
  convolve_tiled<LaneMatrix<PlainInstructions, float>, 128, 64, 32>(a);
}
