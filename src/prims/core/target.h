// What primitives know of a device when they choose kernels and layouts.
#ifndef BROLLY_PRIMS_CORE_TARGET_H_
#define BROLLY_PRIMS_CORE_TARGET_H_

#include <stdbool.h>
#include <stdint.h>

#include "brolly/device.h"
#include "kernels/rows.h"

typedef enum brolly_target_kind_t {
  BROLLY_TARGET_CPU,
  BROLLY_TARGET_NVIDIA,
  BROLLY_TARGET_AMD,
} brolly_target_kind_t;

typedef struct brolly_target_t {
  brolly_device_t* device;  // borrowed; NULL for the host
  brolly_target_kind_t kind;
  int32_t architecture;      // 90 for sm_90, 0x942 for gfx942, 0x1151 for gfx1151; 0 on the CPU
  int32_t processors;        // multiprocessors, compute units or threads
  int32_t wave_size;         // 32 or 64; 1 on the CPU
  int32_t max_shared_bytes;  // the most shared memory that a block can ask for
  bool has_bf16;             // its products are as fast in bf16 as in fp16
  bool exact_floats;         // the user rules out splitting float32 for the matrix instructions
  // The kernels whose rows name this chip, less those that BROLLY_DISABLE rules out.
  bool has[BROLLY_KERNEL_COUNT];
} brolly_target_t;

brolly_target_t brolly_device_target(brolly_device_t* device);

// The calling thread, where shape arithmetic runs.
extern const brolly_target_t brolly_host_target;

static inline bool brolly_target_has(const brolly_target_t* target, brolly_kernel_id_t kernel) {
  return target->has[kernel];
}

#endif  // BROLLY_PRIMS_CORE_TARGET_H_
