// Offers the GPU's direct convolution, which serves depthwise filters and narrow groups.
#ifndef BROLLY_PRIMS_IMAGE_STRIPS_H_
#define BROLLY_PRIMS_IMAGE_STRIPS_H_

#include "kernels/image/args.h"
#include "kernels/image/strips_args.h"
#include "src/prims/core/primitive.h"
#include "src/prims/core/selector.h"

// What their rivals cost, the depthwise kernels whose threads take one pixel each.
brolly_cost_t brolly_price_depthwise_pixels(const brolly_stencil_t* stencil,
                                            const brolly_shape_t* result);

// Returns whether a kernel suits the convolution and is now the cheapest. The caller sets the
// epilogue, x and the filter of `strips`, and this sets the rest.
bool brolly_offer_strips(brolly_selector_t* selector, const brolly_filter_t* filter,
                         const brolly_stencil_t* stencil, const brolly_shape_t* result,
                         int64_t pixel_stride, brolly_strips_t* strips);

brolly_status_t brolly_emit_strips(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                   const brolly_strips_t* strips);

#endif  // BROLLY_PRIMS_IMAGE_STRIPS_H_
