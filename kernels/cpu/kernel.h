// The shape of a CPU kernel: a function that the driver calls once for each block of the grid, from
// any of its threads.
#ifndef BROLLY_KERNELS_CPU_KERNEL_H_
#define BROLLY_KERNELS_CPU_KERNEL_H_

#include <stdint.h>

typedef struct brolly_cpu_block_t {
  uint32_t index[3];
  uint32_t grid[3];
  void* scratch;  // the launch's shared_bytes, aligned to 64 and undefined on entry
} brolly_cpu_block_t;

typedef void (*brolly_cpu_kernel_t)(const void* arguments, const brolly_cpu_block_t* block);

#endif  // BROLLY_KERNELS_CPU_KERNEL_H_
