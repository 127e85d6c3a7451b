// Linear quantisation on a GPU.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/elementwise/quantise.h"

#define INSTANCE ITERATING_KERNEL
#include "kernels/elementwise/quantise.inc"
