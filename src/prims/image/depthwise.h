// The GPU's quick kernels for a depthwise convolution or a maximum in two dimensions.
#ifndef BROLLY_PRIMS_IMAGE_DEPTHWISE_H_
#define BROLLY_PRIMS_IMAGE_DEPTHWISE_H_

#include "kernels/image/conv_args.h"
#include "src/prims/core/simple.h"

bool brolly_pieces_are_aligned(const brolly_tensor_t* x, int64_t pixel_stride);

// The stencil's last two axes over a result of at most BROLLY_MAX_CONV_PIXELS, with `inputs`
// channels in each group. Every convolution starts from this.
brolly_im2col_t brolly_describe_im2col(const brolly_stencil_t* stencil,
                                       const brolly_shape_t* result, int32_t inputs,
                                       int64_t pixel_stride);

bool brolly_suits_depthwise_2d(const brolly_emitter_t* emitter, const brolly_stencil_t* stencil,
                               const brolly_tensor_t* x, int64_t pixel_stride,
                               const brolly_shape_t* result);

brolly_status_t brolly_emit_depthwise_2d(brolly_emitter_t* emitter,
                                         const brolly_depthwise_2d_t* depthwise);

#endif  // BROLLY_PRIMS_IMAGE_DEPTHWISE_H_
