// A number for each kernel in the list.
#ifndef BROLLY_KERNELS_IDS_H_
#define BROLLY_KERNELS_IDS_H_

typedef enum brolly_kernel_id_t {
#define BROLLY_CPU_KERNEL(name) BROLLY_KERNEL_##name,
#define BROLLY_GPU_KERNEL(family, unit, name) BROLLY_KERNEL_##name,
#include "kernels/list.inc"
#undef BROLLY_CPU_KERNEL
#undef BROLLY_GPU_KERNEL
  BROLLY_KERNEL_COUNT
} brolly_kernel_id_t;

#endif  // BROLLY_KERNELS_IDS_H_
