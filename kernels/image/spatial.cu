// Kernels that slide a stencil over an image.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/image/resize.h"
#include "kernels/image/stencil.h"

ITEM_KERNEL(depthwise, brolly_depthwise_t, depthwise_item)
ITEM_KERNEL(col2im, brolly_col2im_t, col2im_item)
ITEM_KERNEL(im2col, brolly_im2col_copy_t, im2col_item)
ITEM_KERNEL(pack_filter, brolly_pack_filter_t, pack_filter_item)
ITERATING_KERNEL(resize_parts, brolly_resize_t, resize_part)
