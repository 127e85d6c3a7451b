// Choosing among the CPU's instruction sets, and how finely to divide work among its threads.
#ifndef BROLLY_PRIMS_VECTOR_CPU_H_
#define BROLLY_PRIMS_VECTOR_CPU_H_

#include "src/prims/target.h"

// In the order of kernels/cpu/heavy.inc.
typedef enum brolly_vector_kernel_t {
  BROLLY_VECTOR_PRODUCT_STREAM,
  BROLLY_VECTOR_PRODUCT_STAGE,
  BROLLY_VECTOR_PRODUCT_TILES,
  BROLLY_VECTOR_CONV,
  BROLLY_VECTOR_CACHE_APPEND,
  BROLLY_VECTOR_MATMUL,
  BROLLY_VECTOR_DOT_ATTENTION,
  BROLLY_VECTOR_ATTEND_FEW,
  BROLLY_VECTOR_ATTEND_MANY,
} brolly_vector_kernel_t;

// The widest version that the target has and this processor can run.
brolly_kernel_id_t brolly_vector_kernel(const brolly_target_t* target,
                                        brolly_vector_kernel_t kernel);

// Blocks for `items` pieces of work, each of which touches about `item_bytes`: one where threads
// would cost more than they save, and otherwise a multiple of the threads.
int64_t brolly_cpu_blocks(const brolly_target_t* target, int64_t items, int64_t item_bytes);

#endif  // BROLLY_PRIMS_VECTOR_CPU_H_
