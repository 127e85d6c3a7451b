// Convolution of bf16 with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_bf16_im2col_nvidia.inc"
