// GEMM of bf16 and quantised weights with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_bf16_quantised_hopper.inc"
