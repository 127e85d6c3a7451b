// GEMV of fp16 with mma.sync.
#include "kernels/gemm/fragment_gemv.h"

#include "kernels/gemm/gemv_nvidia.inc"
