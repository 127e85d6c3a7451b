// The parameters of the primitives that work on images.
#ifndef BROLLY_GRAPH_SPATIAL_H_
#define BROLLY_GRAPH_SPATIAL_H_

#include "kernels/image/args.h"
#include "kernels/image/pool_args.h"
#include "kernels/image/resize_args.h"
#include "kernels/image/sample_args.h"

typedef enum brolly_padding_t {
  BROLLY_PADDING_GIVEN,
  BROLLY_PADDING_SAME_UPPER,  // an odd amount has its larger half at the end
  BROLLY_PADDING_SAME_LOWER,
} brolly_padding_t;

// A stencil before the image's size is known, over the axes between the batch and the channels.
typedef struct brolly_stencil_params_t {
  brolly_stencil_axis_t axes[BROLLY_STENCIL_AXES];
  int32_t rank;
  brolly_padding_t padding;
  bool rounds_up;  // the number of outputs
} brolly_stencil_params_t;

// The filter has the shape that ONNX gives it. The residual is broadcast with the result.
enum { BROLLY_CONV_X, BROLLY_CONV_FILTER, BROLLY_CONV_BIAS, BROLLY_CONV_RESIDUAL };

typedef struct brolly_conv_params_t {
  brolly_stencil_params_t stencil;
  brolly_filter_t filter;
  brolly_activation_t activation;
  bool residual_is_last;
  bool reads_channels_first;  // only where im2col copies the input anyway
} brolly_conv_params_t;

typedef struct brolly_col2im_params_t {
  brolly_stencil_params_t stencil;
  int32_t extra[BROLLY_STENCIL_AXES];    // outputs at the end
  int32_t sizes[BROLLY_STENCIL_AXES];    // of the output, which then decide the padding; or zeros
  int32_t margins[BROLLY_STENCIL_AXES];  // by which the convolution before lengthened the input
  int32_t groups;
  int32_t channels;  // of a group
} brolly_col2im_params_t;

typedef struct brolly_pool_params_t {
  brolly_stencil_params_t stencil;
  brolly_pooling_t pooling;
  bool channels_are_first;
  bool is_column_major;  // the indices count an image's first axis fastest
} brolly_pool_params_t;

// The image has its channels last, and the offsets and the mask have them first. The result has
// them last, in the order [groups, taps, channels of a group].
typedef struct brolly_deform_params_t {
  brolly_stencil_params_t stencil;
  int32_t channels;
  int32_t groups;
  int32_t offset_groups;
} brolly_deform_params_t;

// Of a vector that is read as the model loads, to be folded into another.
#define BROLLY_MAX_FOLDED_CHANNELS (1 << 16)

enum {
  BROLLY_CHANNEL_NORM_X,
  BROLLY_CHANNEL_NORM_SCALE,
  BROLLY_CHANNEL_NORM_BIAS,
  BROLLY_CHANNEL_NORM_MEAN
};

// Unless it measures each image, it is (x - mean) * scale + bias, with vectors of fp32.
typedef struct brolly_channel_norm_params_t {
  brolly_activation_t activation;
  float epsilon;
  int32_t groups;  // 0 if each channel is its own
  bool measures;
  bool scales_groups;  // the vectors have an element for each group, not each channel
  bool channels_are_last;
} brolly_channel_norm_params_t;

// The lists are on the host, and may be empty.
enum { BROLLY_RESIZE_X, BROLLY_RESIZE_REGION, BROLLY_RESIZE_SCALES, BROLLY_RESIZE_SIZES };

typedef enum brolly_coordinates_t {
  BROLLY_COORDINATES_HALF_PIXEL,
  BROLLY_COORDINATES_SYMMETRIC,
  BROLLY_COORDINATES_PYTORCH,
  BROLLY_COORDINATES_CORNERS,
  BROLLY_COORDINATES_ASYMMETRIC,
  BROLLY_COORDINATES_TENSORFLOW,
  BROLLY_COORDINATES_CROP,
} brolly_coordinates_t;

typedef enum brolly_aspect_t {
  BROLLY_ASPECT_STRETCH,
  BROLLY_ASPECT_NOT_LARGER,
  BROLLY_ASPECT_NOT_SMALLER,
} brolly_aspect_t;

typedef struct brolly_resize_params_t {
  int32_t axes[BROLLY_MAX_RANK];  // that the lists speak of
  int32_t axis_count;             // 0 for all
  brolly_sampling_t sampling;
  brolly_coordinates_t coordinates;
  brolly_aspect_t aspect;
  float cubic_coefficient;
  float outside_value;
  bool excludes_outside;
  bool antialiases;
} brolly_resize_params_t;

// Moves squares of pixels into the channels of an image of two axes, or out of them.
typedef struct brolly_blocks_params_t {
  int32_t side;
  bool to_space;
  bool channel_is_outer;  // else the place in the square is
  bool channels_are_first;
} brolly_blocks_params_t;

typedef struct brolly_top_k_params_t {
  int64_t axis;
  bool largest_first;
} brolly_top_k_params_t;

#endif  // BROLLY_GRAPH_SPATIAL_H_
