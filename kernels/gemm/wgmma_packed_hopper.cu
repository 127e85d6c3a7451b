// GEMM of unquantised packed weights with wgmma.
#include "kernels/gemm/wgmma.h"

#include "kernels/gemm/wgmma_packed_hopper.inc"
