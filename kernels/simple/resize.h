// One item of resizing along two neighbouring axes.
#ifndef BROLLY_KERNELS_SIMPLE_RESIZE_H_
#define BROLLY_KERNELS_SIMPLE_RESIZE_H_

#include "kernels/simple/stencil.h"

// The inputs from `first` to `last` make one output, along one axis.
typedef struct support_t {
  float centre;
  int first;
  int last;
  bool is_outside;
} support_t;

DEVICE float nearest_index(brolly_sampling_t sampling, float centre) {
  float below = __builtin_floorf(centre);
  float excess = centre - below;
  bool rounds_up = sampling == BROLLY_SAMPLE_CEIL      ? excess > 0.0f
                   : sampling == BROLLY_SAMPLE_HALF_UP ? excess >= 0.5f
                                                       : excess > 0.5f;
  return rounds_up && sampling != BROLLY_SAMPLE_FLOOR ? below + 1.0f : below;
}

DEVICE support_t find_support(const brolly_resized_axis_t* axis, int index) {
  support_t support;
  float centre =
      ((float)index + axis->inner_shift) * axis->multiplier / axis->divisor + axis->outer_shift;
  support.is_outside = !(centre >= 0.0f && centre <= (float)(axis->input - 1));
  // Only a coordinate that is filled in can lie further out, or be NaN.
  support.centre =
      centre > -1.0f ? (centre < (float)axis->input ? centre : (float)axis->input) : -1.0f;
  if (axis->sampling < BROLLY_SAMPLE_LINEAR) {
    support.first = support.last = (int)nearest_index(axis->sampling, support.centre);
    return support;
  }
  float radius = (axis->sampling == BROLLY_SAMPLE_CUBIC ? 2.0f : 1.0f) / axis->sharpness;
  support.first = (int)__builtin_floorf(support.centre - radius) + 1;
  support.last = (int)__builtin_ceilf(support.centre + radius) - 1;
  if (support.last < support.first) support.first = support.last = (int)support.centre;
  return support;
}

DEVICE float tap_weight(const brolly_resize_t* a, const brolly_resized_axis_t* axis, float centre,
                        int tap) {
  if (axis->sampling < BROLLY_SAMPLE_LINEAR) return 1.0f;
  if (a->excludes_outside && (tap < 0 || tap >= axis->input)) return 0.0f;
  float d = __builtin_fabsf((float)tap - centre) * axis->sharpness;
  float c = a->cubic_coefficient;
  if (axis->sampling == BROLLY_SAMPLE_LINEAR) return 1.0f - d;
  return d <= 1.0f ? ((c + 2.0f) * d - (c + 3.0f)) * d * d + 1.0f
                   : c * (((d - 5.0f) * d + 8.0f) * d - 4.0f);
}

DEVICE int clamp_index(int index, int length) {
  return index < 0 ? 0 : (index < length ? index : length - 1);
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void resize_item(const brolly_resize_t* a, int64_t item) {
  int64_t sets = (a->inner + LANES - 1) / LANES;
  int64_t outer = quotient(item, sets);
  int64_t lane = (item - outer * sets) * LANES;
  int count = lanes_within(a->inner - lane);
  int64_t at = outer * a->inner + lane;
  support_t columns = find_support(&a->axes[1], take_digit(&outer, a->axes[1].output));
  support_t rows = find_support(&a->axes[0], take_digit(&outer, a->axes[0].output));
  float sums[LANES];
  FOR_LANES(i, count) sums[i] = 0.0f;
  float total = 0.0f;
  for (int row = rows.first; row <= rows.last; ++row) {
    int64_t line =
        (outer * a->axes[0].input + clamp_index(row, a->axes[0].input)) * a->axes[1].input;
    float row_weight = tap_weight(a, &a->axes[0], rows.centre, row);
    for (int column = columns.first; column <= columns.last; ++column) {
      float weight = row_weight * tap_weight(a, &a->axes[1], columns.centre, column);
      float values[LANES];
      load_floats(values, count, a->x, a->x_type,
                  (line + clamp_index(column, a->axes[1].input)) * a->inner + lane);
      FOR_LANES(i, count) sums[i] += weight * values[i];
      total += weight;
    }
  }
  bool is_filled = a->fills_outside && (rows.is_outside || columns.is_outside);
  float share = 1.0f / total;
  FOR_LANES(i, count) sums[i] = is_filled ? a->outside_value : sums[i] * share;
  store_floats(sums, count, a->y, a->y_type, at);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_SIMPLE_RESIZE_H_
