// The product of an unquantised fp16 weight, packed as nvidia.h says, with some tens or hundreds of
// tokens. A block takes a slab: a few rows of the weight and a run of tokens, over all columns.
#ifndef BROLLY_KERNELS_ARGS_SLAB_H_
#define BROLLY_KERNELS_ARGS_SLAB_H_

#include "kernels/args/nvidia.h"

enum { BROLLY_SLAB_WAVES = 8, BROLLY_SLAB_STAGES = 4 };

// x is aligned to 16 bytes and needs no norm, and the weight is not gated.
typedef struct brolly_slab_product_t {
  brolly_product_t product;
  brolly_unit_layout_t layout;
  int64_t token_runs;
} brolly_slab_product_t;

// Each wave takes 32 rows and 16 columns of a stage.
#define BROLLY_SLAB_STEPS(rows) (BROLLY_SLAB_WAVES * 32 / (rows))
#define BROLLY_SLAB_STAGE_BYTES(rows, tokens) (((rows) + (tokens)) * BROLLY_SLAB_STEPS(rows) * 32)
// The waves' sums then take the stages' place, with a pitch that spreads the banks.
#define BROLLY_SLAB_PITCH(rows) ((rows) + 4)
#define BROLLY_SLAB_SUM_BYTES(rows, tokens) \
  (BROLLY_SLAB_STEPS(rows) * (tokens) * BROLLY_SLAB_PITCH(rows) * 4)

#endif  // BROLLY_KERNELS_ARGS_SLAB_H_
