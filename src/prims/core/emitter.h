// Collects the launches of one primitive, whose shapes and addresses are known.
//
// Emitting is a pure function of its arguments and touches no device memory. The plan may emit
// once with placeholder addresses to learn the need for scratch memory; a placeholder is never
// NULL and has the alignment of the real address. Launches run in the order emitted.
#ifndef BROLLY_PRIMS_CORE_EMITTER_H_
#define BROLLY_PRIMS_CORE_EMITTER_H_

#include <stddef.h>
#include <stdint.h>

#include "kernels/rows.h"
#include "src/base/status.h"
#include "src/prims/core/target.h"

#define BROLLY_EMITTER_COUNTERS 4096

typedef struct brolly_emitter_t brolly_emitter_t;

// Grid sizes of 0 in y and z mean 1. A grid past the device's limits (2^31 - 1 in x, or 2^32 - 1
// threads in x on AMD; 65535 in y and z) is an error.
typedef struct brolly_grid_t {
  int64_t x;
  int64_t y;
  int64_t z;
  int32_t threads;
  int32_t shared_bytes;
} brolly_grid_t;

const brolly_target_t* brolly_emitter_target(const brolly_emitter_t* emitter);

// Copies the arguments, which must have no uninitialised padding. Loads the kernel if need be.
brolly_status_t brolly_emit(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                            brolly_grid_t grid, const void* arguments, size_t argument_bytes);

// Device memory for count * element_size bytes, aligned to 256 and undefined at first. It lasts
// until the primitive's last launch ends.
brolly_status_t brolly_emitter_scratch(brolly_emitter_t* emitter, int64_t count,
                                       size_t element_size, void** out_memory);

// BROLLY_EMITTER_COUNTERS words of device memory. A kernel finds them zero and leaves them zero.
uint32_t* brolly_emitter_counters(const brolly_emitter_t* emitter);

#endif  // BROLLY_PRIMS_CORE_EMITTER_H_
