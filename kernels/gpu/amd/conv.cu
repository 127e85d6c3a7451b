// Convolution on AMD's chips. A name gives the pixels and channels of a tile.
#include "kernels/gpu/amd/matrix.h"
#include "kernels/gpu/portable/conv_tiled.h"

KERNEL(amd_conv_64x64, THREADS, 2, const brolly_conv_t a) {
  convolve_tiled<AmdMatrix<half>, 64, 64, 64>(a);
}

#if defined(__GFX9__) || defined(__GFX11__) || defined(__GFX12__)
KERNEL(amd_conv_128x128, THREADS, 1, const brolly_conv_t a) {
  convolve_tiled<AmdMatrix<half>, 128, 128, 64>(a);
}
#endif

#if defined(__GFX9__)
KERNEL(amd_conv_f32_128x64, THREADS, 1, const brolly_conv_t a) {
  convolve_tiled<AmdMatrix<float>, 128, 64, 32>(a);
}
#endif
