// Rotary embedding on a GPU.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/elementwise/rotary.h"

#define INSTANCE ITERATING_KERNEL
#include "kernels/elementwise/rotary.inc"
