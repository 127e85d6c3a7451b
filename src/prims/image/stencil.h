// What the primitives that slide a stencil over an image share.
#ifndef BROLLY_PRIMS_IMAGE_STENCIL_H_
#define BROLLY_PRIMS_IMAGE_STENCIL_H_

#include "src/prims/core/simple.h"

// Checks the rank of a channels-last image, and takes its sizes as the stencil's inputs.
brolly_status_t brolly_measure_image(const brolly_stencil_params_t* params,
                                     const brolly_shape_t* image, brolly_stencil_t* out_stencil);

// Likewise, and works out the padding and the outputs.
brolly_status_t brolly_fit_stencil(const brolly_stencil_params_t* params,
                                   const brolly_shape_t* image, brolly_stencil_t* out_stencil);

// The image with the stencil's outputs for its sizes, and these channels.
brolly_shape_t brolly_stencil_result(const brolly_stencil_t* stencil, const brolly_shape_t* image,
                                     int64_t channels);

// brolly_fit_stencil and brolly_stencil_result for a convolution, whose limits it checks too.
brolly_status_t brolly_fit_filter(const brolly_stencil_params_t* params,
                                  const brolly_filter_t* filter, const brolly_shape_t* image,
                                  brolly_stencil_t* out_stencil, brolly_shape_t* out_result);

brolly_status_t brolly_images_too_large(void);

// From the first tap to the last, inclusive.
static inline int32_t brolly_stencil_reach(const brolly_stencil_axis_t* axis) {
  return (axis->size - 1) * axis->dilation + 1;
}

// Shares `total` between the two ends. It is negative where a transposed convolution grows.
void brolly_share_padding(brolly_padding_t padding, int32_t total, brolly_stencil_axis_t* axis);

// For a kernel whose item is one set of lanes in a row of `channels`, and reads `taps` such sets.
brolly_item_kernel_t brolly_lane_kernel(const brolly_emitter_t* emitter, brolly_kernel_id_t cpu,
                                        brolly_kernel_id_t gpu, int64_t count, int64_t channels,
                                        int64_t taps);

#endif  // BROLLY_PRIMS_IMAGE_STENCIL_H_
