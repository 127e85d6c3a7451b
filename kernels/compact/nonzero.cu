// NonZero on a GPU.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/compact/nonzero.h"

#define INSTANCE ITEM_KERNEL
#include "kernels/compact/nonzero.inc"
