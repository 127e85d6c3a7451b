#include "src/prims/slab_nvidia.h"

#include <math.h>

#include "src/base/checked.h"

// Beyond this many blocks a multiprocessor, panels reuse more of what they load.
enum { MAX_ROUNDS = 4 };

typedef struct slab_kernel_t {
  brolly_kernel_id_t id;
  int32_t rows;
  int32_t tokens;
} slab_kernel_t;

static const slab_kernel_t slab_kernels[] = {
    {BROLLY_KERNEL_slab_product_32x32, 32, 32}, {BROLLY_KERNEL_slab_product_32x48, 32, 48},
    {BROLLY_KERNEL_slab_product_64x48, 64, 48}, {BROLLY_KERNEL_slab_product_64x64, 64, 64},
    {BROLLY_KERNEL_slab_product_64x80, 64, 80}, {BROLLY_KERNEL_slab_product_64x112, 64, 112},
};

static brolly_grid_t grid_of(const slab_kernel_t* kernel, const brolly_product_t* product) {
  int32_t stage_bytes = BROLLY_SLAB_STAGE_BYTES(kernel->rows, kernel->tokens);
  int32_t sum_bytes = BROLLY_SLAB_SUM_BYTES(kernel->rows, kernel->tokens);
  return (brolly_grid_t){
      .x = brolly_ceil_div(product->format.n, kernel->rows) *
           brolly_ceil_div(product->m, kernel->tokens),
      .threads = BROLLY_SLAB_WAVES * 32,
      .shared_bytes = (int32_t)brolly_max((int64_t)BROLLY_SLAB_STAGES * stage_bytes, sum_bytes)};
}

// A block is bound by what its multiprocessor can take from the L2 cache.
static double estimate(const brolly_target_t* target, const slab_kernel_t* kernel,
                       const brolly_product_t* product) {
  const double bytes_per_cycle = 36;
  brolly_grid_t grid = grid_of(kernel, product);
  int64_t rounds = brolly_ceil_div(grid.x, target->processors);
  if (product->format.bits || product->format.gated || rounds > MAX_ROUNDS ||
      !brolly_target_has(target, kernel->id) || grid.shared_bytes > target->max_shared_bytes) {
    return INFINITY;
  }
  double bytes = 2.0 * product->format.k * (kernel->rows + kernel->tokens);
  return (double)rounds * (bytes / bytes_per_cycle + 20.0 * kernel->tokens + 500);
}

static const slab_kernel_t* choose(const brolly_target_t* target, const brolly_product_t* product) {
  const slab_kernel_t* best = slab_kernels;
  for (const slab_kernel_t* other = best + 1; other < slab_kernels + BROLLY_COUNT_OF(slab_kernels);
       ++other) {
    if (estimate(target, other, product) < estimate(target, best, product)) best = other;
  }
  return best;
}

double brolly_slab_cycles(const brolly_target_t* target, const brolly_product_t* product) {
  return estimate(target, choose(target, product), product);
}

brolly_status_t brolly_emit_slabs(brolly_emitter_t* emitter, const brolly_product_t* product,
                                  brolly_unit_layout_t layout) {
  const slab_kernel_t* kernel = choose(brolly_emitter_target(emitter), product);
  brolly_slab_product_t arguments = {*product, layout, brolly_ceil_div(product->m, kernel->tokens)};
  return brolly_emit(emitter, kernel->id, grid_of(kernel, product), &arguments, sizeof arguments);
}
