// GEMM of quantised packed weights with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_quantised_hopper.inc"
