// Resizing along two neighbouring axes.
#ifndef BROLLY_KERNELS_IMAGE_RESIZE_ARGS_H_
#define BROLLY_KERNELS_IMAGE_RESIZE_ARGS_H_

#include "kernels/iterator.h"

#define BROLLY_RESIZE_VECTOR 4

typedef enum brolly_sampling_t {
  BROLLY_SAMPLE_HALF_DOWN,
  BROLLY_SAMPLE_HALF_UP,
  BROLLY_SAMPLE_FLOOR,
  BROLLY_SAMPLE_CEIL,
  BROLLY_SAMPLE_TOWARDS_SCALE,  // FLOOR where the axis grows, else CEIL; never reaches a kernel
  BROLLY_SAMPLE_LINEAR,
  BROLLY_SAMPLE_CUBIC,
} brolly_sampling_t;

// Output i lies at (i * slope + intercept) / denominator - 1 in the input. The last term keeps the
// numerator from being negative.
typedef struct brolly_exact_line_t {
  int64_t slope;
  int64_t intercept;
  brolly_long_divisor_t denominator;
} brolly_exact_line_t;

// Output i lies at (i + inner_shift) * multiplier / divisor + outer_shift. A scale such as 0.6 was
// rounded when it was written, and the same steps in fp32 as ONNX Runtime's give what was meant.
typedef struct brolly_rounded_line_t {
  float inner_shift;
  float multiplier;
  float divisor;
  float outer_shift;
} brolly_rounded_line_t;

typedef struct brolly_resized_axis_t {
  brolly_exact_line_t exact;  // if its denominator is not zero
  brolly_rounded_line_t rounded;
  int32_t input;
  float radius;
  float sharpness;  // below 1, it widens the filter against aliasing
  brolly_sampling_t sampling;
} brolly_resized_axis_t;

// Resizes the middle axes of [outer, rows, columns, inner]. Those are the iterator's axes, and its
// lanes run along the first or the last.
typedef struct brolly_resize_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t inner;
  int64_t x_lane_stride;
  const float* totals;  // see resize_part
  brolly_resized_axis_t axes[2];
  float cubic_coefficient;
  float outside_value;
  int32_t has_vectors;       // everything counts vectors of BROLLY_RESIZE_VECTOR channels
  int16_t fills_outside;     // a coordinate outside the input gives outside_value
  int16_t excludes_outside;  // a tap outside the input has no weight
  brolly_type_t x_type;
  brolly_type_t y_type;
  brolly_iterator_t iterator;
} brolly_resize_t;

#endif  // BROLLY_KERNELS_IMAGE_RESIZE_ARGS_H_
