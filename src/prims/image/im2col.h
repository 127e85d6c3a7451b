// Describes an image as the matrix that a convolution multiplies.
#ifndef BROLLY_PRIMS_IMAGE_IM2COL_H_
#define BROLLY_PRIMS_IMAGE_IM2COL_H_

#include "kernels/image/conv_args.h"
#include "src/prims/core/primitive.h"

bool brolly_pieces_are_aligned(const brolly_tensor_t* x, int64_t pixel_stride);

// False for a volume whose planes and rows cannot be counted in one word, which must be unfolded.
bool brolly_im2col_spans(const brolly_stencil_t* stencil);

// For a result of at most BROLLY_MAX_CONV_PIXELS, with `inputs` channels in each group.
brolly_im2col_t brolly_describe_im2col(const brolly_stencil_t* stencil,
                                       const brolly_shape_t* result, int32_t inputs,
                                       int64_t pixel_stride);

// The same for a copy in which only the middle axis of the stencil is left, with so many pieces in
// each group; see brolly_im2col_copy_t.
brolly_im2col_t brolly_describe_unfolded(const brolly_stencil_t* stencil,
                                         const brolly_shape_t* result, int32_t groups,
                                         int32_t pieces);

#endif  // BROLLY_PRIMS_IMAGE_IM2COL_H_
