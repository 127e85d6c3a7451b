// GEMM with fp32 multiply-adds, on any GPU.
#include "kernels/gemm/staged.h"

#include "kernels/gemm/staged.inc"
