// GEMM of split float32 with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_split_hopper.inc"
