// Linear attention over a prompt, on NVIDIA's matrix instructions.
#include "kernels/gemm/mma_nvidia.h"
#include "kernels/state/chunk.h"

template <typename T>
using ChipMatrix = NvidiaMatrix<T>;

#include "kernels/state/chunk_nvidia.inc"
