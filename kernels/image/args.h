// Arguments of the simple kernels that work on images, whose channels are their last axis. The
// rules of kernels/items.h hold.
#ifndef BROLLY_KERNELS_IMAGE_ARGS_H_
#define BROLLY_KERNELS_IMAGE_ARGS_H_

#include "kernels/divisor.h"
#include "kernels/image/conv_args.h"
#include "kernels/items.h"

// A convolution with one filter for each channel. An item is one set of lanes of one pixel.
typedef struct brolly_depthwise_t {
  brolly_work_t work;
  brolly_epilogue_t epilogue;  // whose scale is 1
  const void* x;
  const void* filter;  // [taps, channels]; NULL for all ones
  int64_t pixel_stride;
  brolly_stencil_t stencil;
} brolly_depthwise_t;

// The second half of a transposed convolution: each pixel of y adds up the taps that land on it.
// The stencil slides over y, so its `output` is x's size. An item is one set of lanes of one pixel
// and group.
typedef struct brolly_col2im_t {
  brolly_work_t work;
  const void* x;     // [pixels, groups, taps, channels]
  const void* bias;  // or NULL
  void* y;           // [pixels, groups, channels]
  brolly_stencil_t stencil;
  int32_t groups;
  brolly_type_t type;
} brolly_col2im_t;

// Gathers into each pixel what the stencil covers along its first and last axes, so that a
// convolution along the middle one remains. An item is one piece of y.
typedef struct brolly_im2col_copy_t {
  brolly_work_t work;
  const void* x;
  void* y;  // [batch, output 0, input 1, output 2, groups, brolly_filter_run]
  int64_t image_stride;
  uint32_t pixel_stride;
  uint32_t channel_stride;
  brolly_stencil_t stencil;  // its channels are those of one group
  brolly_divisor_t pieces;   // of a run
  brolly_divisor_t groups;
  brolly_divisor_t dims[BROLLY_STENCIL_AXES];  // of y
  brolly_divisor_t channels;
  brolly_divisor_t last_size;
  brolly_type_t type;
} brolly_im2col_copy_t;

// Lays a filter out as [groups, panels, depth, panel_rows], where a row is one output channel and
// the depth is size[1] runs, then zeros. An item is one element of y.
typedef struct brolly_pack_filter_t {
  brolly_work_t work;
  const void* x;         // as ONNX has it
  const float* factors;  // for each row, or NULL
  void* y;
  brolly_filter_t filter;
  int32_t panels;
  int32_t panel_rows;
  int32_t depth;
  int32_t run;
  brolly_type_t y_type;
} brolly_pack_filter_t;

#endif  // BROLLY_KERNELS_IMAGE_ARGS_H_
