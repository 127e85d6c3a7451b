// The shape of a CPU kernel: a function that is called once for each block of the grid, from any
// of the queue's threads.
#ifndef BROLLY_CPU_KERNEL_H_
#define BROLLY_CPU_KERNEL_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct brolly_cpu_block_t {
  uint32_t index[3];
  uint32_t grid[3];
  void* scratch;  // the launch's shared_bytes, aligned to 64 and undefined on entry
} brolly_cpu_block_t;

typedef void (*brolly_cpu_kernel_t)(const void* arguments, const brolly_cpu_block_t* block);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_CPU_KERNEL_H_
