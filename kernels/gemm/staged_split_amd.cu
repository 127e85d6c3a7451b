// GEMM of split float32 with AMD's matrix instructions.
#include "kernels/arch/mma_amd.h"
#include "kernels/gemm/overlapped.h"

using AmdSplit = Split<AmdMatrix<bfloat>>;

#include "kernels/gemm/staged_split_amd.inc"
