// GEMM of strided fp16 matrices with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_nvidia.inc"
