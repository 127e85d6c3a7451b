// Arguments of the kernels that have one source for CPU and GPU. The structs have no padding, and
// tensors are aligned to their element only.
#ifndef BROLLY_KERNELS_ITEMS_H_
#define BROLLY_KERNELS_ITEMS_H_

#include "kernels/common.h"

#define BROLLY_MAX_RANK 8
#define BROLLY_SIMPLE_THREADS 256
// How many neighbours a thread takes from a row at a time.
#define BROLLY_GPU_LANES 8
#define BROLLY_CPU_LANES 256
#define BROLLY_MAX_STORE_BYTES 256

BROLLY_INLINE bool brolly_type_is_float(brolly_type_t type) {
  return type == BROLLY_TYPE_F32 || type == BROLLY_TYPE_F16 || type == BROLLY_TYPE_BF16;
}

// Block b takes the items from b * per_block on.
typedef struct brolly_work_t {
  int64_t items;
  int64_t per_block;
} brolly_work_t;

// Dimensions, innermost first.
typedef struct brolly_extent_t {
  int64_t dims[BROLLY_MAX_RANK];
  int64_t rank;
} brolly_extent_t;

#endif  // BROLLY_KERNELS_ITEMS_H_
