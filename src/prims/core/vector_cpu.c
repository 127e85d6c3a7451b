#include "src/prims/core/vector_cpu.h"

#include "src/base/checked.h"

enum {
  BYTES_WORTH_A_THREAD = 32 << 10,
  // More blocks than threads let a fast thread relieve a slow one, but each has a cost to start.
  BYTES_WORTH_ANOTHER_BLOCK = 512 << 10,
  MAX_BLOCKS_A_THREAD = 16,
};

brolly_kernel_id_t brolly_simd_kernel(const brolly_target_t* target, brolly_kernel_id_t portable) {
#ifdef __x86_64__
  for (brolly_kernel_id_t wider = portable + 2; wider > portable; --wider) {
    if (brolly_target_has(target, wider)) return wider;
  }
#else
  (void)target;
#endif
  return portable;
}

int64_t brolly_cpu_blocks(const brolly_target_t* target, int64_t items, int64_t item_bytes) {
  int64_t threads = target->processors;
  int64_t blocks = items / brolly_ceil_div(BYTES_WORTH_A_THREAD, item_bytes);
  if (blocks <= threads) return brolly_max(blocks, 1);
  int64_t rounds = items / brolly_ceil_div(BYTES_WORTH_ANOTHER_BLOCK, item_bytes) / threads;
  return threads * brolly_max(1, brolly_min(rounds, MAX_BLOCKS_A_THREAD));
}
