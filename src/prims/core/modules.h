// The engine's kernels as functions that a device can launch. A GPU's are in modules, one for each
// unit, which are unpacked and loaded when one of their kernels is first emitted.
#ifndef BROLLY_PRIMS_CORE_MODULES_H_
#define BROLLY_PRIMS_CORE_MODULES_H_

#include "src/base/status.h"
#include "src/prims/core/target.h"

typedef struct brolly_kernel_row_t {
  const char* name;
  brolly_chips_t chips;
  const char* unit;    // of a GPU's kernel
  void* cpu_function;  // of the CPU's
} brolly_kernel_row_t;

extern const brolly_kernel_row_t brolly_kernel_rows[BROLLY_KERNEL_COUNT];

// Success if this build holds code that the device runs; otherwise the reason. Needs no context.
brolly_status_t brolly_check_images(const brolly_device_info_t* info);

// Whether that code was built for this very chip, rather than for its family.
bool brolly_has_own_images(const brolly_device_t* device);

// The function lives as long as the target's device. Thread-safe.
brolly_status_t brolly_load_kernel(const brolly_target_t* target, brolly_kernel_id_t kernel,
                                   void** out_function);

// The kernel of a function that the call above gave.
brolly_kernel_id_t brolly_kernel_of(const brolly_target_t* target, const void* function);

#endif  // BROLLY_PRIMS_CORE_MODULES_H_
