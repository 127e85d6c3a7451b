// What the CPU's grouped product shares with the code that launches it.
#ifndef BROLLY_KERNELS_EXPERTS_CPU_ARGS_H_
#define BROLLY_KERNELS_EXPERTS_CPU_ARGS_H_

#include "kernels/experts/args.h"
#include "kernels/gemm/cpu_args.h"

enum { BROLLY_CPU_GROUP_ROWS = 192 };

// A block's memory for a group that is not streamed.
typedef struct brolly_group_scratch_t {
  float weights[BROLLY_SLAB_COLUMNS][BROLLY_PANEL_LANES];
  float inputs[BROLLY_CPU_GROUP_ROWS][BROLLY_SLAB_COLUMNS];
  float sums[BROLLY_TILE_PANELS][BROLLY_CPU_GROUP_ROWS][BROLLY_PANEL_LANES];
} brolly_group_scratch_t;

#endif  // BROLLY_KERNELS_EXPERTS_CPU_ARGS_H_
