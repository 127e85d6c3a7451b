// What primitives know of a device when they choose kernels and layouts.
#ifndef BROLLY_PRIMS_TARGET_H_
#define BROLLY_PRIMS_TARGET_H_

#include <stdbool.h>
#include <stdint.h>

#include "kernels/ids.h"

typedef enum brolly_target_kind_t {
  BROLLY_TARGET_CPU,
  BROLLY_TARGET_NVIDIA,
  BROLLY_TARGET_AMD,
} brolly_target_kind_t;

typedef struct brolly_target_t {
  brolly_target_kind_t kind;
  int32_t architecture;      // 90 for sm_90, 0x942 for gfx942, 0x1151 for gfx1151; 0 on the CPU
  int32_t processors;        // multiprocessors, compute units or threads
  int32_t wave_size;         // 32 or 64; 1 on the CPU
  int32_t max_shared_bytes;  // the most shared memory that a block can ask for
  // Indexed by brolly_kernel_id_t; NULL where the device has no such kernel.
  void* const* functions;
} brolly_target_t;

static inline bool brolly_target_has(const brolly_target_t* target, brolly_kernel_id_t kernel) {
  return target->functions[kernel] != 0;
}

#endif  // BROLLY_PRIMS_TARGET_H_
