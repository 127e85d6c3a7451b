// Sampling and Col2Im on a GPU, where each thread has an item of its own.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/image/sample.h"
#include "kernels/image/windows.h"

#define INSTANCE ITERATING_KERNEL
#include "kernels/image/sample.inc"
