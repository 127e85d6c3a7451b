// GEMM of bf16 and quantised weights with mma.sync.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_bf16_quantised_nvidia.inc"
