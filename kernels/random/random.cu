// Random numbers on a GPU.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/random/items.h"

#define INSTANCE ITEM_KERNEL
#include "kernels/random/random.inc"
