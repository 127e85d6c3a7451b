// Kernels that read an image at places which their other inputs name.
#ifndef BROLLY_KERNELS_IMAGE_SAMPLE_ARGS_H_
#define BROLLY_KERNELS_IMAGE_SAMPLE_ARGS_H_

#include "kernels/image/conv_args.h"
#include "kernels/iterator.h"

// A batch of images in any layout. An image with fewer axes has leading ones of length one.
typedef struct brolly_image_t {
  const void* data;
  int64_t image_stride;
  int64_t channel_stride;
  int64_t strides[BROLLY_STENCIL_AXES];
  int32_t lengths[BROLLY_STENCIL_AXES];
  brolly_type_t type;
} brolly_image_t;

// The value is the base-2 logarithm of the taps along an axis.
typedef enum brolly_interpolant_t {
  BROLLY_INTERPOLANT_NEAREST,
  BROLLY_INTERPOLANT_LINEAR,
  BROLLY_INTERPOLANT_CUBIC,
} brolly_interpolant_t;

// What a tap outside the image reads.
typedef enum brolly_border_t {
  BROLLY_BORDER_ZEROS,
  BROLLY_BORDER_EDGE,
  BROLLY_BORDER_REFLECTION,
} brolly_border_t;

typedef struct brolly_interpolation_t {
  brolly_interpolant_t interpolant;
  brolly_border_t border;
  int32_t aligns_corners;  // the image ends at the centres of its outer pixels
  int32_t axes;
} brolly_interpolation_t;

// The iterator's axes are the points, the channels and the images. In this and the following
// kernels the lanes are neighbouring channels, which share all the work on coordinates.
typedef struct brolly_grid_sample_t {
  brolly_work_t work;
  brolly_image_t x;
  const void* grid;  // [images, points, axes], the innermost axis first
  void* y;
  int64_t points;
  int64_t grid_type;  // a brolly_type_t
  brolly_interpolation_t interpolation;
  brolly_iterator_t iterator;
} brolly_grid_sample_t;

typedef struct brolly_bins_t {
  int32_t counts[2];  // rows and columns
  int32_t samples;    // along each axis of a bin; 0 for one in each pixel
  float scale;        // from a region's coordinates to the image's
  int32_t centres_pixels;
  int32_t keeps_largest;
} brolly_bins_t;

// The iterator's axes are the columns and rows of bins, the channels and the regions.
typedef struct brolly_roi_align_t {
  brolly_work_t work;
  brolly_image_t x;
  const void* regions;  // [regions, 4], of the image's type: left, top, right and bottom
  const int64_t* image_indices;
  void* y;
  int64_t images;
  brolly_fault_sink_t fault;
  brolly_bins_t bins;
  brolly_iterator_t iterator;
} brolly_roi_align_t;

// The im2col of a deformable convolution. A run is as many channels as share both their group and
// their offsets. The iterator's axes are the channels of a run, the runs of a group, the taps, the
// groups, the stencil's axes from last to first, and the images.
typedef struct brolly_deform_t {
  brolly_work_t work;
  brolly_image_t x;
  brolly_image_t offsets;  // its channels are [offset groups, taps, axes]
  brolly_image_t mask;     // its channels are [offset groups, taps]; may have no data
  void* y;
  brolly_stencil_t stencil;
  brolly_divisor_t sizes[BROLLY_STENCIL_AXES];
  brolly_divisor_t offset_group_channels;
  int32_t run;
  int32_t group_channels;
  int32_t taps;
  int32_t axes;
  brolly_iterator_t iterator;
} brolly_deform_t;

// Of a pool's window, so that fp32 can number them.
#define BROLLY_MAX_INDEXED_TAPS (1 << 24)

// Where in the whole batch the first largest element of each window lies. The iterator's axes are
// the stencil's from last to first, the channels and the images.
typedef struct brolly_pool_indices_t {
  brolly_work_t work;
  brolly_image_t x;
  int64_t* y;
  int64_t index_strides[BROLLY_STENCIL_AXES];
  brolly_stencil_t stencil;
  brolly_iterator_t iterator;
} brolly_pool_indices_t;

// Adds up the windows [planes, taps, windows] where they lie on the stencil's input. The iterator's
// axes are the stencil's from last to first, and the planes, along which the lanes run.
typedef struct brolly_fold_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t windows;
  int64_t plane_stride;
  int64_t type;  // a brolly_type_t
  brolly_stencil_t stencil;
  brolly_iterator_t iterator;
} brolly_fold_t;

#endif  // BROLLY_KERNELS_IMAGE_SAMPLE_ARGS_H_
