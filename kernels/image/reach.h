// Which taps of a stencil fall on the image rather than on its padding.
#ifndef BROLLY_KERNELS_IMAGE_REACH_H_
#define BROLLY_KERNELS_IMAGE_REACH_H_

#include "kernels/image/conv_args.h"

// The taps of one output that lie inside the input, along one axis.
typedef struct reach_t {
  int start;  // where tap 0 lies
  int first;
  int count;
} reach_t;

// How many taps lie below `limit`.
DEVICE int taps_below(const brolly_stencil_axis_t* axis, int start, int limit) {
  int taps = limit > start ? limit - start : 0;
  if (axis->dilation > 1) taps = (taps + axis->dilation - 1) / axis->dilation;
  return taps < axis->size ? taps : axis->size;
}

DEVICE reach_t find_reach(const brolly_stencil_axis_t* axis, int output) {
  reach_t reach;
  reach.start = output * axis->stride - axis->before;
  reach.first = taps_below(axis, reach.start, 0);
  reach.count = taps_below(axis, reach.start, axis->input) - reach.first;
  return reach;
}

#endif  // BROLLY_KERNELS_IMAGE_REACH_H_
