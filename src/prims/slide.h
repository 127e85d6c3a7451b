// The GPU's quick kernels for a depthwise convolution or a maximum in two dimensions.
#ifndef BROLLY_PRIMS_SLIDE_H_
#define BROLLY_PRIMS_SLIDE_H_

#include "src/prims/simple.h"

bool brolly_pieces_are_aligned(const brolly_tensor_t* x, int64_t pixel_stride);

// The stencil's last two axes over a result of at most BROLLY_MAX_CONV_PIXELS. Every convolution
// starts from this.
brolly_conv_t brolly_describe_slide(const brolly_stencil_t* stencil, const brolly_shape_t* result,
                                    const void* x, brolly_conv_end_t end);

bool brolly_can_slide(const brolly_emitter_t* emitter, const brolly_stencil_t* stencil,
                      const brolly_tensor_t* x, int64_t pixel_stride, const brolly_shape_t* result);

// Without a filter, the result is the maximum.
brolly_status_t brolly_emit_slide(brolly_emitter_t* emitter, brolly_conv_t slide,
                                  int64_t pixel_stride);

#endif  // BROLLY_PRIMS_SLIDE_H_
