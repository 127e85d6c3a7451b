// Arguments of the simple kernels that work on images, whose channels are their last axis. The
// rules of simple.h hold.
#ifndef BROLLY_KERNELS_ARGS_SPATIAL_H_
#define BROLLY_KERNELS_ARGS_SPATIAL_H_

#include "kernels/args/conv.h"
#include "kernels/args/simple.h"

// y = the largest or the mean of what the stencil covers. An item is one set of lanes of one pixel.
typedef enum brolly_pooling_t {
  BROLLY_POOL_MAX,
  BROLLY_POOL_SUM,
  BROLLY_POOL_MEAN,
  BROLLY_POOL_PADDED_MEAN,  // the padding counts as zeros
} brolly_pooling_t;

typedef struct brolly_pooling_args_t {
  brolly_work_t work;
  const void* x;
  void* y;
  brolly_stencil_t stencil;
  brolly_pooling_t pooling;
  brolly_type_t type;
} brolly_pooling_args_t;

// A convolution with one filter for each channel. An item is one set of lanes of one pixel.
typedef struct brolly_depthwise_t {
  brolly_work_t work;
  brolly_conv_end_t end;
  const void* x;
  const void* filter;  // [taps, channels]; NULL for all ones
  int64_t pixel_stride;
  brolly_stencil_t stencil;
} brolly_depthwise_t;

// The second half of a transposed convolution: each pixel of y adds up the taps that land on it.
// The stencil slides over y, so its `output` is x's size. An item is one set of lanes of one pixel
// and group.
typedef struct brolly_overlap_t {
  brolly_work_t work;
  const void* x;     // [pixels, groups, taps, channels]
  const void* bias;  // or NULL
  void* y;           // [pixels, groups, channels]
  brolly_stencil_t stencil;
  int32_t groups;
  brolly_type_t type;
} brolly_overlap_t;

// Gathers into each pixel what the stencil covers along its first and last axes, so that a
// convolution along the middle one remains. An item is one piece of y.
typedef struct brolly_unfold_t {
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
} brolly_unfold_t;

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

typedef enum brolly_sampling_t {
  BROLLY_SAMPLE_HALF_DOWN,
  BROLLY_SAMPLE_HALF_UP,
  BROLLY_SAMPLE_FLOOR,
  BROLLY_SAMPLE_CEIL,
  BROLLY_SAMPLE_TOWARDS_SCALE,  // FLOOR where the axis grows, else CEIL; never reaches a kernel
  BROLLY_SAMPLE_LINEAR,
  BROLLY_SAMPLE_CUBIC,
} brolly_sampling_t;

// Output i lies at (i + inner_shift) * multiplier / divisor + outer_shift in the input. The
// division is kept, so that a coordinate on a boundary rounds as it does elsewhere.
typedef struct brolly_resized_axis_t {
  int32_t input;
  int32_t output;
  float inner_shift;
  float multiplier;
  float divisor;
  float outer_shift;
  float sharpness;  // below 1, it widens the filter against aliasing
  brolly_sampling_t sampling;
} brolly_resized_axis_t;

// Resizes the middle axes of [outer, rows, columns, inner]. An item is one set of lanes of `inner`.
typedef struct brolly_resize_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t inner;
  brolly_resized_axis_t axes[2];
  float cubic_coefficient;
  float outside_value;
  int32_t fills_outside;     // a coordinate outside the input gives outside_value
  int32_t excludes_outside;  // a tap outside the input has no weight
  brolly_type_t x_type;
  brolly_type_t y_type;
} brolly_resize_t;

#endif  // BROLLY_KERNELS_ARGS_SPATIAL_H_
