// GEMM of split float32 with mma.sync.
#include "kernels/gemm/mma_nvidia.h"
#include "kernels/gemm/staged.h"

using MmaSplit = Split<NvidiaMatrix<bfloat>>;

#include "kernels/gemm/staged_split_nvidia.inc"
