// The largest element, the sum or the mean of what a stencil covers.
#ifndef BROLLY_KERNELS_IMAGE_POOL_ARGS_H_
#define BROLLY_KERNELS_IMAGE_POOL_ARGS_H_

#include "kernels/image/conv_args.h"
#include "kernels/iterator.h"

typedef enum brolly_pooling_t {
  BROLLY_POOL_MAX,
  BROLLY_POOL_SUM,
  BROLLY_POOL_MEAN,
  BROLLY_POOL_PADDED_MEAN,  // the padding counts as zeros
} brolly_pooling_t;

// The iterator's axes are the channels, the stencil's from last to first, and the images. Its lanes
// run along the channels or the images. With channels first, each plane is an image of one channel.
typedef struct brolly_pooling_args_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t x_lane_stride;
  // The log2 of how many teams share the taps of each output. They write neighbouring pixels, which
  // another launch must join.
  int64_t split;
  brolly_iterator_t iterator;
  brolly_stencil_t stencil;
  brolly_pooling_t pooling;
  int16_t x_type;  // a brolly_type_t, like the next
  int16_t y_type;
} brolly_pooling_args_t;

#endif  // BROLLY_KERNELS_IMAGE_POOL_ARGS_H_
