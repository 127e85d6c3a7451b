// The GPU's quick kernels for a depthwise convolution or a maximum in two dimensions.
#ifndef BROLLY_PRIMS_IMAGE_DEPTHWISE_H_
#define BROLLY_PRIMS_IMAGE_DEPTHWISE_H_

#include "src/prims/core/simple.h"
#include "src/prims/image/im2col.h"

bool brolly_suits_depthwise_2d(const brolly_emitter_t* emitter, const brolly_stencil_t* stencil,
                               const brolly_tensor_t* x, int64_t pixel_stride,
                               const brolly_shape_t* result);

brolly_status_t brolly_emit_depthwise_2d(brolly_emitter_t* emitter,
                                         const brolly_depthwise_2d_t* depthwise);

#endif  // BROLLY_PRIMS_IMAGE_DEPTHWISE_H_
