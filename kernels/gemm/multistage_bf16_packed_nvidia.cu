// GEMM of packed bf16 weights with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_bf16_packed_nvidia.inc"
