// Choosing among the CPU's instruction sets, and how finely to divide work among its threads.
#ifndef BROLLY_PRIMS_CORE_VECTOR_CPU_H_
#define BROLLY_PRIMS_CORE_VECTOR_CPU_H_

#include "src/prims/core/target.h"

// The widest of a kernel's SIMD_ROWS that the target has.
brolly_kernel_id_t brolly_simd_kernel(const brolly_target_t* target, brolly_kernel_id_t portable);

// Blocks for `items` pieces of work, each of which touches about `item_bytes`: one where threads
// would cost more than they save, and otherwise a multiple of the threads.
int64_t brolly_cpu_blocks(const brolly_target_t* target, int64_t items, int64_t item_bytes);

#endif  // BROLLY_PRIMS_CORE_VECTOR_CPU_H_
