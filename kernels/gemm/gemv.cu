// GEMV of row-major weights, on any GPU.
#include "kernels/gemm/gemv.h"

using GemvInstructions = PlainInstructions;

#include "kernels/gemm/gemv.inc"
