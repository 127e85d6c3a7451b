// GEMM with mma.sync, for operands that must pass through registers.
#include "kernels/gemm/mma_nvidia.h"
#include "kernels/gemm/staged.h"

using MmaF16 = Direct<NvidiaMatrix<half>>;
using MmaBf16 = Direct<NvidiaMatrix<bfloat>>;

#include "kernels/gemm/staged_nvidia.inc"
