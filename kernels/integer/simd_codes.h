// Vectors of codes, and the CPU's kernels that quantise a tensor with one scale.
#ifndef BROLLY_KERNELS_INTEGER_SIMD_CODES_H_
#define BROLLY_KERNELS_INTEGER_SIMD_CODES_H_

#include "kernels/arch/simd.h"
#include "kernels/integer/args.h"

static inline brolly_coder_t load_coder(const brolly_coding_t* coding) {
  return brolly_make_coder(
      coding, coding->scale ? brolly_load_float(coding->scale, 0, coding->scale_type) : 1);
}

// The real values of up to `count` codes.
INLINE floats_t decode(const brolly_coder_t* coder, brolly_type_t type, const uint8_t* codes,
                       int64_t count) {
  uint8_t few[LANES];
  if (count < LANES) codes = memcpy(memset(few, 0, LANES), codes, (size_t)count);
  int32_t lowest = brolly_lowest_code(type);
  return to_floats((load_bytes(codes) ^ -lowest) + (lowest - coder->zero)) * coder->scale;
}

// The nearest code less its zero point, plus ROUNDING_SHIFT. NaN becomes the lowest.
INLINE floats_t round_steps(const brolly_coder_t* coder, floats_t steps) {
  return ROUNDING_SHIFT - maximum(-maximum(steps, splat(coder->lowest)), splat(-coder->highest));
}

// `steps` are the values in units of the scale.
INLINE void encode(const brolly_coder_t* coder, uint8_t* codes, int64_t count, floats_t steps) {
  typedef uint8_t bytes_t __attribute__((vector_size(LANES)));
  bytes_t bytes = __builtin_convertvector((ints_t)round_steps(coder, steps) + coder->zero, bytes_t);
  if (count >= LANES) {
    memcpy(codes, &bytes, LANES);
  } else {
    for (int64_t i = 0; i < count; ++i) codes[i] = bytes[i];
  }
}

VECTOR_KERNEL(recode) {
  const brolly_recode_t a = *(const brolly_recode_t*)arguments;
  brolly_coder_t coder = load_coder(&a.coding);
  brolly_range_t range = brolly_block_range(a.count, block, 0);
  for (int64_t at = range.start; at < range.end; at += LANES) {
    int64_t left = range.end - at;
    if (a.writes_codes) {
      encode(&coder, a.codes + at, left,
             load_up_to(a.reals, at, left, BROLLY_TYPE_F32) / coder.scale);
    } else {
      store_up_to(a.reals, at, left, BROLLY_TYPE_F32,
                  decode(&coder, a.coding.type, a.codes + at, left));
    }
  }
}

// NaN is passed over.
VECTOR_KERNEL(code_range) {
  const brolly_code_range_t* a = arguments;
  brolly_range_t range = brolly_block_range(a->count, block, 0);
  floats_t negated_lows = {0};
  floats_t highs = {0};
  for (int64_t at = range.start; at < range.end; at += LANES) {
    floats_t values = load_up_to(a->x, at, range.end - at, BROLLY_TYPE_F32);
    negated_lows = maximum(-values, negated_lows);
    highs = maximum(values, highs);
  }
  if (!a->extremes) {
    *a->scale = brolly_range_scale(-max_lanes(negated_lows), max_lanes(highs));
    *a->zero = brolly_range_zero(-max_lanes(negated_lows), *a->scale);
    return;
  }
  a->extremes[2L * block->index[0]] = -max_lanes(negated_lows);
  a->extremes[2L * block->index[0] + 1] = max_lanes(highs);
}

#endif  // BROLLY_KERNELS_INTEGER_SIMD_CODES_H_
