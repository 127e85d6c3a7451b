// Steps of the portable products that other GPU families build on, and the grids of portable
// kernels.
#ifndef BROLLY_PRIMS_STEPS_PORTABLE_H_
#define BROLLY_PRIMS_STEPS_PORTABLE_H_

#include "kernels/args/portable.h"
#include "src/base/checked.h"
#include "src/prims/emitter.h"

// If the product has a norm, writes the normalised x to scratch memory and changes `product` to
// read that, with no norm. Otherwise does nothing.
brolly_status_t brolly_emit_product_norm(brolly_emitter_t* emitter, brolly_product_t* product);

// Adds up partial sums, [splits, m, n], applies the epilogue and writes y. A row of a gated product
// has 2n sums: the gate's, then up's.
brolly_status_t brolly_emit_product_finish(brolly_emitter_t* emitter,
                                           const brolly_product_t* product, const float* partials,
                                           int32_t splits);

// The kernel of that name for a float type.
#define BROLLY_KERNEL_FOR(type, name)                       \
  ((type) == BROLLY_TYPE_F16   ? BROLLY_KERNEL_##name##_f16 \
   : (type) == BROLLY_TYPE_F32 ? BROLLY_KERNEL_##name##_f32 \
                               : BROLLY_KERNEL_##name##_bf16)

// The blocks of a kernel that loops over `items`: one each, within every device's limits.
static inline int32_t brolly_looping_blocks(int64_t items) {
  return (int32_t)brolly_max(1, brolly_min(items, 1 << 20));
}

static inline brolly_grid_t brolly_portable_grid(int64_t x, int64_t y) {
  return (brolly_grid_t){.x = x, .y = y, .threads = BROLLY_PORTABLE_THREADS};
}

#endif  // BROLLY_PRIMS_STEPS_PORTABLE_H_
