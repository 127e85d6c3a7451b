// GEMM of unquantised packed weights with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_packed_nvidia.inc"
