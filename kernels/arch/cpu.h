// The engine's CPU kernels have the same shape as a user's.
#ifndef BROLLY_KERNELS_ARCH_CPU_H_
#define BROLLY_KERNELS_ARCH_CPU_H_

#include <stdint.h>

#include "brolly/cpu_kernel.h"
#include "kernels/extent.h"

// Begins the definition of the kernel that has this name in its family's cpu.inc.
#define CPU_KERNEL(name)                                                      \
  void brolly_##name(const void* arguments, const brolly_cpu_block_t* block); \
  void brolly_##name(const void* arguments, const brolly_cpu_block_t* block)

typedef struct brolly_range_t {
  int64_t start;
  int64_t end;
} brolly_range_t;

// A block's share of `total` items that are spread evenly over one axis of the grid.
static inline brolly_range_t brolly_block_range(int64_t total, const brolly_cpu_block_t* block,
                                                int axis) {
  int64_t index = block->index[axis];
  int64_t size = total / block->grid[axis];
  int64_t larger = total % block->grid[axis];
  int64_t start = size * index + brolly_min(index, larger);
  return (brolly_range_t){start, start + size + (index < larger)};
}

#endif  // BROLLY_KERNELS_ARCH_CPU_H_
