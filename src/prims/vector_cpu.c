#include "src/prims/vector_cpu.h"

#include "src/base/checked.h"

enum {
  BYTES_WORTH_A_THREAD = 32 << 10,
  // More blocks than threads let a fast thread relieve a slow one, but each has a cost to start.
  BYTES_WORTH_ANOTHER_BLOCK = 512 << 10,
  MAX_BLOCKS_A_THREAD = 16,
};

brolly_kernel_id_t brolly_vector_kernel(const brolly_target_t* target,
                                        brolly_vector_kernel_t kernel) {
#ifdef __x86_64__
  // Every processor with AVX2 and FMA has F16C too.
  bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  brolly_kernel_id_t avx512 = BROLLY_KERNEL_cpu_product_stream_avx512 + kernel;
  brolly_kernel_id_t avx2 = BROLLY_KERNEL_cpu_product_stream_avx2 + kernel;
  if (has_avx512 && brolly_target_has(target, avx512)) return avx512;
  if (has_avx2 && brolly_target_has(target, avx2)) return avx2;
#else
  (void)target;
#endif
  return BROLLY_KERNEL_cpu_product_stream_portable + kernel;
}

int64_t brolly_cpu_blocks(const brolly_target_t* target, int64_t items, int64_t item_bytes) {
  int64_t threads = target->processors;
  int64_t blocks = items / brolly_ceil_div(BYTES_WORTH_A_THREAD, item_bytes);
  if (blocks <= threads) return brolly_max(blocks, 1);
  int64_t rounds = items / brolly_ceil_div(BYTES_WORTH_ANOTHER_BLOCK, item_bytes) / threads;
  return threads * brolly_max(1, brolly_min(rounds, MAX_BLOCKS_A_THREAD));
}
