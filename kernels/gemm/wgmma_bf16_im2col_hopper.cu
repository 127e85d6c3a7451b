// Convolution of bf16 with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_bf16_im2col_hopper.inc"
