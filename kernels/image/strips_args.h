// Direct convolution of channels-last images in two dimensions, for groups that are too narrow for
// a GEMM. A thread takes a strip: a quad of output channels at some adjacent pixels of a row. The
// stencil has a stride and a dilation of 1 along the row, so those pixels share most of their
// inputs.
#ifndef BROLLY_KERNELS_IMAGE_STRIPS_ARGS_H_
#define BROLLY_KERNELS_IMAGE_STRIPS_ARGS_H_

#include "kernels/image/conv_args.h"

enum { BROLLY_STRIP_CHANNELS = 4, BROLLY_STRIP_PIXELS = 8 };

// Threads count [images, strips of a row, slabs of channels, rows, quads of a slab]. A block thus
// covers several rows of a few channels, and finds most of their inputs in the first-level cache.
// The struct has no padding.
typedef struct brolly_strips_t {
  brolly_epilogue_t epilogue;
  const void* x;
  const void* filter;  // see brolly_pack_filter_t
  brolly_stencil_axis_t rows;
  brolly_stencil_axis_t columns;
  brolly_divisor_t row_strips;
  brolly_divisor_t slabs;
  brolly_divisor_t output_rows;
  brolly_divisor_t slab_quads;
  brolly_divisor_t outputs;  // of a group, like the inputs
  int32_t inputs;
  int32_t depth;  // of the filter, like the run
  int32_t run;
  int32_t pixel_stride;
  int32_t strips;
} brolly_strips_t;

#endif  // BROLLY_KERNELS_IMAGE_STRIPS_ARGS_H_
