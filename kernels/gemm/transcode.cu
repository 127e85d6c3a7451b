// Transcodes stored weights on a GPU.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/gemm/transcode.h"

#define INSTANCE ITEM_KERNEL
#include "kernels/gemm/transcode.inc"
