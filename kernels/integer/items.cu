// Packing, unfolding, depthwise convolution and the epilogue's last step, on a GPU.
#include "kernels/arch/dialect_gpu.h"

DEVICE void add_atomically(uint32_t* cell, uint32_t value) {
  __scoped_atomic_fetch_add(cell, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

#include "kernels/integer/items.h"

#define INSTANCE ITEM_KERNEL
#include "kernels/integer/items.inc"
