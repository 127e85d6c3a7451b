// Convolution with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_im2col_hopper.inc"
