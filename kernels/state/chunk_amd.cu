// Linear attention over a prompt, on AMD's matrix instructions.
#include "kernels/arch/mma_amd.h"
#include "kernels/state/chunk.h"

template <typename T>
using ChipMatrix = AmdMatrix<T>;

#include "kernels/state/chunk_amd.inc"
