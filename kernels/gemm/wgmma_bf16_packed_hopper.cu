// GEMM of packed bf16 weights with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_bf16_packed_hopper.inc"
