// One item of linear quantisation.
#ifndef BROLLY_KERNELS_ELEMENTWISE_QUANTISE_H_
#define BROLLY_KERNELS_ELEMENTWISE_QUANTISE_H_

#include "kernels/arch/lanes.h"
#include "kernels/elementwise/quantise_args.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void load_codes(int64_t* lanes, int count, const brolly_quantise_t* a, const void* codes,
                       int64_t at, int64_t step) {
  if (a->in_nibbles) {
    FOR_LANES(i, count)
    lanes[i] = brolly_nibble(codes, a->code_type, at + (i < count ? i : 0) * step);
  } else {
    load_integer_lanes(lanes, count, codes, a->code_type, at, step);
  }
}

DEVICE void quantise_item(const brolly_quantise_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t at = 0;
  UNROLL for (int axis = 0; axis < 3; ++axis) {
    int64_t coordinate = brolly_advance(&a->iterator, &cursor, axis);
    if (axis == 1 && a->block.value > 1) brolly_take_long_digit(&coordinate, a->block);
    at += coordinate * a->scale_strides[axis];
  }
  int count = cursor.count;
  int64_t scale_step = brolly_lane_stride(&a->iterator, a->scale_strides);
  int64_t step = brolly_dense_lane_stride(&a->iterator);
  float scales[LANES];
  float reals[LANES];
  int64_t codes[LANES];
  int32_t zeros[LANES];
  FOR_LANES(i, count) scales[i] = 1.0f;
  if (a->scales) load_float_lanes(scales, count, a->scales, a->scale_type, at, scale_step);
  FOR_LANES(i, count) codes[i] = 0;
  if (a->zeros) load_codes(codes, scale_step ? count : 1, a, a->zeros, at, scale_step);
  FOR_LANES(i, count) zeros[i] = (int32_t)(scale_step ? codes[i] : codes[0]);
  if (!a->writes_codes) {
    load_codes(codes, count, a, a->codes, cursor.at, step);
    FOR_LANES(i, count) reals[i] = (float)(codes[i] - zeros[i]) * scales[i];
    store_float_lanes(reals, count, a->reals, a->real_type, cursor.at, step);
    return;
  }
  load_float_lanes(reals, count, a->reals, a->real_type, cursor.at, step);
  FOR_LANES(i, count) {
    float code = __builtin_rintf(reals[i] / scales[i]) + (float)zeros[i];
    // NaN becomes the lowest code.
    code = code > a->lowest ? code : a->lowest;
    codes[i] = (int32_t)(code < a->highest ? code : a->highest);
  }
  store_integer_lanes(codes, count, a->codes, a->code_type, cursor.at, step);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_ELEMENTWISE_QUANTISE_H_
