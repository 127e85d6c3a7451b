// The mel matrix on a GPU.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/audio/mel.h"

#define INSTANCE ITEM_KERNEL
#include "kernels/audio/mel.inc"
