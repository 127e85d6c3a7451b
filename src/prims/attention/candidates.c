#include "src/prims/attention/candidates.h"

#include "kernels/arch/hopper_args.h"
#include "kernels/attention/gpu_args.h"

const brolly_decode_kernel_t brolly_decode_kernels[] = {
#define ROW(name, chips, element, kind, size, waves, step, updates, blocks)                    \
  {.id = BROLLY_KERNEL_##name,                                                                 \
   .type = BROLLY_TYPE_##element,                                                              \
   .problems = BROLLY_PROBLEMS_##kind,                                                         \
   .head_size = (size),                                                                        \
   .queries = BROLLY_DECODE_QUERIES,                                                           \
   .keys = (step),                                                                             \
   .threads = (waves) * 32,                                                                    \
   .shared_bytes = 4 * (step) * (size),                                                        \
   .resident = (blocks),                                                                       \
   .filling = (blocks),                                                                        \
   .key_cycles = ((blocks) > 1 ? 20 : 14) + (BROLLY_PROBLEMS_##kind != BROLLY_PROBLEMS_DENSE), \
   .needs_aligned_rows = true,                                                                 \
   .needs_update = (updates),                                                                  \
   .updated_heads =                                                                            \
       (updates) || BROLLY_PROBLEMS_##kind == BROLLY_PROBLEMS_GENERAL ? INT32_MAX : 0},
#include "kernels/attention/decode_nvidia.inc"
// Where memory binds, all cost the same and the first is taken.
#include "kernels/attention/decode_general_nvidia.inc"
#undef ROW

#define ROW(name, chips, element, tile, is_aligned, blocks, cycles) \
  {.id = BROLLY_KERNEL_##name,                                      \
   .type = BROLLY_TYPE_##element,                                   \
   .queries = (tile),                                               \
   .keys = BROLLY_DECODE_KEYS,                                      \
   .threads = BROLLY_PORTABLE_THREADS,                              \
   .resident = (blocks),                                            \
   .filling = 2,                                                    \
   .key_cycles = (cycles),                                          \
   .needs_aligned_rows = (is_aligned),                              \
   .problems = BROLLY_PROBLEMS_GENERAL,                             \
   .updated_heads = (tile)},
#include "kernels/attention/decode.inc"
#include "kernels/attention/decode_amd.inc"
#undef ROW
    {0}};

const brolly_prefill_kernel_t brolly_prefill_kernels[] = {
#define ROW(name, chips, element, kind, size, adjusts, speed)                                  \
  {.id = BROLLY_KERNEL_##name,                                                                 \
   .type = BROLLY_TYPE_##element,                                                              \
   .head_size = (size),                                                                        \
   .channels = (size),                                                                         \
   .queries = BROLLY_WGMMA_PREFILL_QUERIES,                                                    \
   .keys = BROLLY_WGMMA_PREFILL_KEYS,                                                          \
   .threads = BROLLY_RING_THREADS,                                                             \
   .shared_bytes =                                                                             \
       BROLLY_WGMMA_PREFILL_STAGES * BROLLY_WGMMA_PREFILL_KEYS * (size) * (IS_SPLIT ? 4 : 2) + \
       BROLLY_RING_BARRIER_BYTES,                                                              \
   .resident = 1,                                                                              \
   .rate = (speed),                                                                            \
   .problems = BROLLY_PROBLEMS_##kind,                                                         \
   .adjusts_scores = (adjusts),                                                                \
   .is_persistent = true,                                                                      \
   .splits_floats = IS_SPLIT},
#define IS_SPLIT false
#include "kernels/attention/prefill_bf16_hopper.inc"
#include "kernels/attention/prefill_hopper.inc"
#undef IS_SPLIT
#define IS_SPLIT true
#include "kernels/attention/prefill_split_hopper.inc"
#undef IS_SPLIT
#undef ROW

#define ROW(name, chips, element, kind, size, tile, tiles, step, buffers, adjusts, blocks, speed) \
  {.id = BROLLY_KERNEL_##name,                                                                    \
   .type = BROLLY_TYPE_##element,                                                                 \
   .head_size = (size),                                                                           \
   .channels = (size),                                                                            \
   .queries = (tile),                                                                             \
   .keys = (step),                                                                                \
   .threads = BROLLY_MMA_PREFILL_WAVES(size, tile, tiles) * 32,                                   \
   .shared_bytes = BROLLY_MMA_PREFILL_BYTES(size, tile, step, buffers),                           \
   .resident = (blocks),                                                                          \
   .rate = (speed),                                                                               \
   .problems = BROLLY_PROBLEMS_##kind,                                                            \
   .adjusts_scores = (adjusts)},
#include "kernels/attention/prefill_bf16_nvidia.inc"
#include "kernels/attention/prefill_general_nvidia.inc"
#include "kernels/attention/prefill_nvidia.inc"
#undef ROW

#define ROW(name, chips, element, kind, width, is_wide, tile, step, blocks, speed) \
  {.id = BROLLY_KERNEL_##name,                                                     \
   .type = BROLLY_TYPE_##element,                                                  \
   .head_size = (is_wide) ? 0 : (width),                                           \
   .channels = (width),                                                            \
   .queries = (tile),                                                              \
   .keys = (step),                                                                 \
   .threads = BROLLY_PORTABLE_PREFILL_THREADS(tile),                               \
   .resident = (blocks),                                                           \
   .rate = (speed),                                                                \
   .problems = BROLLY_PROBLEMS_##kind,                                             \
   .adjusts_scores = true,                                                         \
   .splits_floats = IS_SPLIT},
#define IS_SPLIT false
#include "kernels/attention/prefill.inc"
#include "kernels/attention/prefill_amd.inc"
#undef IS_SPLIT
#define IS_SPLIT true
#include "kernels/attention/prefill_split_amd.inc"
#include "kernels/attention/prefill_split_nvidia.inc"
#undef IS_SPLIT
#undef ROW
    {0}};
