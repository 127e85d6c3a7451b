// GEMV of row-major weights with AMD's packed dot products.
#include "kernels/arch/amd_lanes.h"
#include "kernels/gemm/gemv.h"

using GemvInstructions = AmdInstructions;

#include "kernels/gemm/gemv_amd.inc"
