// GEMM of strided matrices with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_hopper.inc"
