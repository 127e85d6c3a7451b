// One item of resizing along two neighbouring axes.
#ifndef BROLLY_KERNELS_IMAGE_RESIZE_H_
#define BROLLY_KERNELS_IMAGE_RESIZE_H_

#include "kernels/arch/lanes.h"
#include "kernels/image/resize_args.h"

// An output lies `excess` past the input `below`, along one axis. It is made of the inputs from
// `first` to `last`, counted from that one.
typedef struct support_t {
  int below;
  float excess;
  int first;
  int last;
  bool is_outside;
} support_t;

// Returns the sign of the exact excess less a half.
DEVICE int locate(const brolly_resized_axis_t* axis, int index, support_t* support) {
  if (axis->exact.denominator.value) {
    int64_t whole = index * axis->exact.slope + axis->exact.intercept;
    int32_t rest = (int32_t)brolly_take_long_digit(&whole, axis->exact.denominator);
    int32_t denominator = (int32_t)axis->exact.denominator.value;
    support->below = (int)whole - 1;
    support->excess = (float)rest * fast_reciprocal((float)denominator);
    support->is_outside = false;
    return (rest > denominator - rest) - (rest < denominator - rest);
  }
  const brolly_rounded_line_t* line = &axis->rounded;
  float centre =
      ((float)index + line->inner_shift) * line->multiplier / line->divisor + line->outer_shift;
  support->is_outside = !(centre >= 0.0f && centre <= (float)(axis->input - 1));
  // Only a coordinate that is filled in can lie further out, or be NaN.
  centre = centre > -1.0f ? (centre < (float)axis->input ? centre : (float)axis->input) : -1.0f;
  support->below = (int)__builtin_floorf(centre);
  support->excess = centre - __builtin_floorf(centre);
  return (support->excess > 0.5f) - (support->excess < 0.5f);
}

DEVICE support_t find_support(const brolly_resized_axis_t* axis, int index) {
  support_t support;
  int side = locate(axis, index, &support);
  if (axis->sampling < BROLLY_SAMPLE_LINEAR) {
    bool rounds_up = axis->sampling == BROLLY_SAMPLE_CEIL      ? support.excess > 0.0f
                     : axis->sampling == BROLLY_SAMPLE_HALF_UP ? side >= 0
                                                               : side > 0;
    support.first = support.last = rounds_up && axis->sampling != BROLLY_SAMPLE_FLOOR;
    return support;
  }
  support.first = (int)__builtin_floorf(support.excess - axis->radius) + 1;
  support.last = (int)__builtin_ceilf(support.excess + axis->radius) - 1;
  return support;
}

DEVICE float tap_weight(const brolly_resize_t* a, const brolly_resized_axis_t* axis,
                        const support_t* support, int tap) {
  if (axis->sampling < BROLLY_SAMPLE_LINEAR) return 1.0f;
  if (a->excludes_outside && (unsigned)(support->below + tap) >= (unsigned)axis->input) return 0.0f;
  float d = __builtin_fabsf((float)tap - support->excess) * axis->sharpness;
  float c = a->cubic_coefficient;
  if (axis->sampling == BROLLY_SAMPLE_LINEAR) return 1.0f - d;
  return d <= 1.0f ? ((c + 2.0f) * d - (c + 3.0f)) * d * d + 1.0f
                   : c * (((d - 5.0f) * d + 8.0f) * d - 4.0f);
}

DEVICE int tap_index(const brolly_resized_axis_t* axis, const support_t* support, int tap) {
  int index = support->below + tap;
  return index < 0 ? 0 : (index < axis->input ? index : axis->input - 1);
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void resize_item(const brolly_resize_t* a, int64_t item) {
  const brolly_resized_axis_t* axes = a->axes;
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t channel = brolly_advance(&a->iterator, &cursor, 0);
  support_t columns = find_support(&axes[1], (int)brolly_advance(&a->iterator, &cursor, 1));
  support_t rows = find_support(&axes[0], (int)brolly_advance(&a->iterator, &cursor, 2));
  int64_t outer = brolly_advance(&a->iterator, &cursor, 3);
  int count = cursor.count;
  float sums[LANES];
  // Adding to negative zero changes nothing, not even the sign of a zero.
  FOR_LANES(i, count) sums[i] = -0.0f;
  float total = 0.0f;
  KEEP_ROLLED for (int row = rows.first; row <= rows.last; ++row) {
    int64_t line = (outer * axes[0].input + tap_index(&axes[0], &rows, row)) * axes[1].input;
    float row_weight = tap_weight(a, &axes[0], &rows, row);
    KEEP_ROLLED for (int column = columns.first; column <= columns.last; ++column) {
      float weight = row_weight * tap_weight(a, &axes[1], &columns, column);
      float values[LANES];
      load_float_lanes(values, count, a->x, a->x_type,
                       (line + tap_index(&axes[1], &columns, column)) * a->inner + channel,
                       a->x_lane_stride);
      FOR_LANES(i, count) sums[i] += weight * values[i];
      total += weight;
    }
  }
  bool is_filled = a->fills_outside && (rows.is_outside || columns.is_outside);
  float share = 1.0f / total;
  FOR_LANES(i, count) sums[i] = is_filled ? a->outside_value : sums[i] * share;
  store_float_lanes(sums, count, a->y, a->y_type, cursor.at,
                    brolly_dense_lane_stride(&a->iterator));
}

// Resizes the columns alone, where an output has more taps than one thread should take. The
// iterator and y, in fp32, are [outer, columns, parts, inner], and a reduction then adds the parts.
// They take the taps in turns, so that neighbouring items read neighbouring inputs.
//
// `totals` has the sum of each column's weights. Without it, y gets the parts of those sums.
DEVICE void resize_part(const brolly_resize_t* a, int64_t item) {
  int64_t parts = a->iterator.axes[1].items.value;
  const brolly_resized_axis_t* axis = &a->axes[1];
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t channel = brolly_advance(&a->iterator, &cursor, 0);
  int part = (int)brolly_advance(&a->iterator, &cursor, 1);
  int column = (int)brolly_advance(&a->iterator, &cursor, 2);
  int64_t line = brolly_advance(&a->iterator, &cursor, 3) * axis->input;
  support_t taps = find_support(axis, column);
  float sum = 0.0f;
  KEEP_ROLLED for (int64_t tap = taps.first + part; tap <= taps.last; tap += parts) {
    int64_t at = (line + tap_index(axis, &taps, (int)tap)) * a->inner + channel;
    float value = a->totals ? load_float(a->x, a->x_type, at) : 1.0f;
    sum += tap_weight(a, axis, &taps, (int)tap) * value;
  }
  if (a->totals) sum /= a->totals[column];
  if (a->fills_outside && taps.is_outside) sum = part ? 0.0f : a->outside_value;
  ((float*)a->y)[cursor.at] = sum;
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_IMAGE_RESIZE_H_
