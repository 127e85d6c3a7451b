// One item of a pool.
#ifndef BROLLY_KERNELS_IMAGE_POOL_H_
#define BROLLY_KERNELS_IMAGE_POOL_H_

#include "kernels/arch/lanes.h"
#include "kernels/image/pool_args.h"
#include "kernels/image/reach.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void pool_tap(const brolly_pooling_args_t* a, int64_t at, int count, float* results) {
  float values[LANES];
  load_float_lanes(values, count, a->x, (brolly_type_t)a->x_type, at, a->x_lane_stride);
  if (a->pooling == BROLLY_POOL_MAX) {
    FOR_LANES(i, count) results[i] = values[i] > results[i] ? values[i] : results[i];
  } else {
    FOR_LANES(i, count) results[i] += values[i];
  }
}

// `threads` threads share the taps along the last axis.
DEVICE void pool_item(const brolly_pooling_args_t* a, int64_t item, int thread, int threads) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t first = brolly_advance(&a->iterator, &cursor, 0);
  int64_t stride = a->stencil.channels;
  int64_t steps[BROLLY_STENCIL_AXES];
  int taps[BROLLY_STENCIL_AXES];
  float counted = 1.0f;
  int first_column = 0;
  UNROLL for (int index = BROLLY_STENCIL_AXES - 1; index >= 0; --index) {
    const brolly_stencil_axis_t* axis = &a->stencil.axes[index];
    int64_t output = brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES - index);
    if (index == BROLLY_STENCIL_AXES - 1) {
      first_column = thread + (int)(output & ((1 << a->split) - 1)) * threads;
      output >>= a->split;
    }
    reach_t reach = find_reach(axis, (int)output);
    first += (reach.start + reach.first * axis->dilation) * stride;
    steps[index] = axis->dilation * stride;
    taps[index] = reach.count;
    stride *= axis->input;
    counted *= (float)(a->pooling == BROLLY_POOL_PADDED_MEAN
                           ? taps_below(axis, reach.start, axis->input + axis->after)
                           : reach.count);
  }
  first += brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES + 1) * stride;

  int count = cursor.count;
  bool is_max = a->pooling == BROLLY_POOL_MAX;
  float results[LANES];
  FOR_LANES(i, count) results[i] = is_max ? -__builtin_inff() : 0.0f;
  // One loop, since a GPU's compiler would keep each lane's address for each of three nested ones.
  int column = first_column;
  int column_step = threads << a->split;
  int row = 0;
  int plane = column < taps[2] && taps[1] > 0 ? 0 : taps[0];
  KEEP_ROLLED while (plane < taps[0]) {
    pool_tap(a, first + plane * steps[0] + row * steps[1] + column * steps[2], count, results);
    column = column + column_step < taps[2] ? column + column_step : first_column;
    row += column == first_column;
    plane += row == taps[1];
    row = row == taps[1] ? 0 : row;
  }
  FOR_LANES(i, count) {
    if (threads > 1 && i < a->iterator.lanes) {
      results[i] =
          is_max ? max_over_threads(results[i], threads) : sum_over_threads(results[i], threads);
    }
  }
  if (thread != 0) return;
  if (a->pooling >= BROLLY_POOL_MEAN) {
    float share = counted > 0 ? 1.0f / counted : 0.0f;
    FOR_LANES(i, count) results[i] *= share;
  }
  store_float_lanes(results, count, a->y, (brolly_type_t)a->y_type, cursor.at,
                    brolly_dense_lane_stride(&a->iterator));
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_IMAGE_POOL_H_
