// GEMV of bf16 with mma.sync.
#include "kernels/gemm/fragment_gemv.h"

#include "kernels/gemm/gemv_bf16_nvidia.inc"
