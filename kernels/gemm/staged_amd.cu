// GEMM with AMD's matrix instructions, or RDNA 2's dot products.
#include "kernels/arch/mma_amd.h"
#include "kernels/gemm/overlapped.h"

using AmdF16 = Direct<AmdMatrix<half>>;
using AmdF16Short = Direct<AmdMatrix<half>, 64>;
using AmdBf16 = Direct<AmdMatrix<bfloat>>;
using AmdF32 = Direct<AmdMatrix<float>>;

#include "kernels/gemm/staged_amd.inc"
