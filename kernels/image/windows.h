// One item of MaxPool's indices, and one of Col2Im.
#ifndef BROLLY_KERNELS_IMAGE_WINDOWS_H_
#define BROLLY_KERNELS_IMAGE_WINDOWS_H_

#include "kernels/arch/lanes.h"
#include "kernels/image/reach.h"
#include "kernels/image/sample_args.h"

// How far from a window's first tap on the image the one with this number lies.
DEVICE int64_t offset_of_tap(const brolly_stencil_t* stencil, const unsigned* taps,
                             const int64_t* strides, unsigned tap) {
  int64_t offset = 0;
  UNROLL for (int axis = BROLLY_STENCIL_AXES - 1; axis >= 0; --axis) {
    unsigned rest = axis > 0 && tap >= taps[axis] ? tap / taps[axis] : 0;
    offset += (int)(tap - rest * taps[axis]) * stencil->axes[axis].dilation * strides[axis];
    tap = rest;
  }
  return offset;
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// `threads` threads share the taps of a window. One that holds only padding gives -1.
DEVICE void pool_indices_item(const brolly_pool_indices_t* a, int64_t item, int thread,
                              int threads) {
  brolly_cursor_t cursor = brolly_cursor(item);
  unsigned taps[BROLLY_STENCIL_AXES];
  int64_t origin = 0;
  int64_t index = 0;
  int64_t plane = 1;
  UNROLL for (int axis = BROLLY_STENCIL_AXES - 1; axis >= 0; --axis) {
    const brolly_stencil_axis_t* own = &a->stencil.axes[axis];
    reach_t reach =
        find_reach(own, (int)brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES - 1 - axis));
    int first = reach.start + reach.first * own->dilation;
    taps[axis] = (unsigned)reach.count;
    origin += first * a->x.strides[axis];
    index += first * a->index_strides[axis];
    plane *= own->input;
  }
  int64_t channel = brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES);
  int64_t image = brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES + 1);
  origin += image * a->x.image_stride + channel * a->x.channel_stride;
  index += (image * a->stencil.channels + channel) * plane;
  int count = cursor.count;
  unsigned total = taps[0] * taps[1] * taps[2];
  float peaks[LANES];
  float winners[LANES];
  FOR_LANES(i, count) peaks[i] = -__builtin_inff(), winners[i] = 0.0f;
  KEEP_ROLLED for (unsigned tap = (unsigned)thread; tap < total; tap += (unsigned)threads) {
    float values[LANES];
    load_float_lanes(values, count, a->x.data, a->x.type,
                     origin + offset_of_tap(&a->stencil, taps, a->x.strides, tap),
                     a->x.channel_stride);
    FOR_LANES(i, count) {
      winners[i] = values[i] > peaks[i] ? (float)tap : winners[i];
      peaks[i] = values[i] > peaks[i] ? values[i] : peaks[i];
    }
  }
  FOR_LANES(i, count) {
    if (i >= a->iterator.lanes) continue;
    bool has_peak = max_over_threads(peaks[i], threads) == peaks[i];
    winners[i] = -max_over_threads(has_peak ? -winners[i] : -__builtin_inff(), threads);
  }
  if (thread != 0) return;
  KEEP_ROLLED for (int i = 0; i < count; ++i) {
    unsigned tap = (unsigned)get_lane(winners, i);
    a->y[cursor.at + i * brolly_dense_lane_stride(&a->iterator)] =
        total ? index + i * plane + offset_of_tap(&a->stencil, taps, a->index_strides, tap) : -1;
  }
}

// A pixel gathers from the windows that cover it, so no two items write to one place.
DEVICE void fold_item(const brolly_fold_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int pixel[BROLLY_STENCIL_AXES];
  int first[BROLLY_STENCIL_AXES];
  int last[BROLLY_STENCIL_AXES];
  int window[BROLLY_STENCIL_AXES];
  bool is_done = false;
  UNROLL for (int axis = BROLLY_STENCIL_AXES - 1; axis >= 0; --axis) {
    const brolly_stencil_axis_t* own = &a->stencil.axes[axis];
    pixel[axis] =
        own->before + (int)brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES - 1 - axis);
    int beyond = pixel[axis] - (own->size - 1) * own->dilation;
    window[axis] = first[axis] = beyond > 0 ? (beyond - 1) / own->stride + 1 : 0;
    last[axis] = pixel[axis] / own->stride;
    if (last[axis] >= own->output) last[axis] = own->output - 1;
    is_done |= first[axis] > last[axis];
  }
  int64_t origin = brolly_advance(&a->iterator, &cursor, BROLLY_STENCIL_AXES) * a->plane_stride;
  int count = cursor.count;
  float sums[LANES];
  FOR_LANES(i, count) sums[i] = 0.0f;
  KEEP_ROLLED while (!is_done) {
    int64_t tap = 0;
    int64_t place = 0;
    bool covers = true;
    UNROLL for (int axis = 0; axis < BROLLY_STENCIL_AXES; ++axis) {
      const brolly_stencil_axis_t* own = &a->stencil.axes[axis];
      int distance = pixel[axis] - window[axis] * own->stride;
      int steps = own->dilation > 1 ? distance / own->dilation : distance;
      covers &= steps * own->dilation == distance;
      tap = tap * own->size + steps;
      place = place * own->output + window[axis];
    }
    if (covers) {
      float values[LANES];
      load_float_lanes(values, count, a->x, (brolly_type_t)a->type,
                       origin + tap * a->windows + place, a->iterator.lane_step * a->plane_stride);
      FOR_LANES(i, count) sums[i] += values[i];
    }
    is_done = true;
    UNROLL for (int axis = BROLLY_STENCIL_AXES - 1; axis >= 0; --axis) {
      if (!is_done) continue;
      is_done = window[axis] == last[axis];
      window[axis] = is_done ? first[axis] : window[axis] + 1;
    }
  }
  store_float_lanes(sums, count, a->y, (brolly_type_t)a->type, cursor.at,
                    brolly_dense_lane_stride(&a->iterator));
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_IMAGE_WINDOWS_H_
