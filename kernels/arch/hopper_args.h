// The geometry of kernels that use Hopper's wgmma, which their launches need.
#ifndef BROLLY_KERNELS_ARCH_HOPPER_ARGS_H_
#define BROLLY_KERNELS_ARCH_HOPPER_ARGS_H_

#include "kernels/common.h"

enum {
  BROLLY_RING_THREADS = 384,
  BROLLY_RING_MAX_STAGES = 8,
  BROLLY_RING_BARRIER_BYTES = BROLLY_RING_MAX_STAGES * 16,
};

#endif  // BROLLY_KERNELS_ARCH_HOPPER_ARGS_H_
