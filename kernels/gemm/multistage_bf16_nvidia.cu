// GEMM of strided bf16 matrices with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_bf16_nvidia.inc"
