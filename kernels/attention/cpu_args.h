// What the CPU's attention shares with the code that launches it.
#ifndef BROLLY_KERNELS_ATTENTION_CPU_ARGS_H_
#define BROLLY_KERNELS_ATTENTION_CPU_ARGS_H_

#include "kernels/attention/args.h"
#include "kernels/gemm/cpu_args.h"

// A block takes one tile of up to BROLLY_PANEL_LANES queries, and walks over the keys so many at a
// time.
enum { BROLLY_KEY_TILE = 96 };
// With more queries in a tile than these, they are worth a panel of their own.
enum { BROLLY_FEW_QUERIES = 16 };

typedef struct brolly_cpu_attention_t {
  brolly_attention_t attention;
  brolly_type_t query_type;  // an update leaves its queries in fp32
  int32_t tile_queries;
} brolly_cpu_attention_t;

// Room for a tile of scores, and for queries, sums and a tile of keys or values as floats.
static inline int64_t brolly_attention_scratch_floats(int64_t head_size) {
  return (int64_t)BROLLY_KEY_TILE * BROLLY_PANEL_LANES +
         (2 * BROLLY_PANEL_LANES + BROLLY_KEY_TILE) * brolly_streamed_columns(head_size);
}

#endif  // BROLLY_KERNELS_ATTENTION_CPU_ARGS_H_
