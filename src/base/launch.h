// One kernel launch, as plain data: what primitives emit, and what drivers issue.
#ifndef BROLLY_BASE_LAUNCH_H_
#define BROLLY_BASE_LAUNCH_H_

#include <stdint.h>

#define BROLLY_MAX_ARGUMENT_BYTES 768

// Launches are compared bytewise up to the end of their arguments, so padding must be zero.
typedef struct brolly_launch_t {
  // The driver's handle of the function: a CUfunction, a hipFunction_t or a brolly_cpu_kernel_t.
  void* function;
  uint32_t grid[3];
  // Threads a block. Ignored on the CPU, where one call does a block's work.
  uint32_t threads;
  // Dynamic shared memory on a GPU; scratch memory for the block on the CPU.
  uint32_t shared_bytes;
  // Every kernel takes one struct by value.
  uint32_t argument_bytes;
  _Alignas(16) unsigned char arguments[BROLLY_MAX_ARGUMENT_BYTES];
} brolly_launch_t;

#endif  // BROLLY_BASE_LAUNCH_H_
