// What the CPU's kernels of this family share.
#ifndef BROLLY_KERNELS_STATE_SIMD_LANES_H_
#define BROLLY_KERNELS_STATE_SIMD_LANES_H_

#include "kernels/arch/cpu.h"
#include "kernels/arch/simd.h"
#include "kernels/state/args.h"

// Up to `count` elements that lie `step` apart; the other lanes are zero.
static floats_t load_apart(const void* data, int64_t at, int64_t step, int64_t count,
                           brolly_type_t type) {
  if (step == 1) return load_up_to(data, at, count, type);
  float values[LANES] = {0};
  for (int64_t i = 0; i < brolly_min(count, LANES); ++i)
    values[i] = brolly_load_float(data, at + i * step, type);
  return load_floats(values);
}

static void store_apart(void* data, int64_t at, int64_t step, int64_t count, brolly_type_t type,
                        floats_t v) {
  if (step == 1) {
    store_up_to(data, at, count, type, v);
    return;
  }
  for (int64_t i = 0; i < brolly_min(count, LANES); ++i)
    brolly_store_float(data, at + i * step, type, v[i]);
}

// Exactly zero far below zero, where the exponential levels off.
INLINE floats_t logistic(floats_t x) {
  return choose(x < -87, splat(0), 1 / (1 + exponential(-x)));
}

#endif  // BROLLY_KERNELS_STATE_SIMD_LANES_H_
