// This family's kernels that have one source for the CPU and the GPU.
#include "kernels/arch/dialect_cpu.h"

#include "kernels/image/pool.h"
#include "kernels/image/resize.h"
#include "kernels/image/sample.h"
#include "kernels/image/stencil.h"
#include "kernels/image/windows.h"

ITEM_KERNEL(cpu_depthwise, brolly_depthwise_t, depthwise_item(a, item))
ITEM_KERNEL(cpu_col2im, brolly_col2im_t, col2im_item(a, item))
ITEM_KERNEL(cpu_im2col, brolly_im2col_copy_t, im2col_item(a, item))
ITEM_KERNEL(cpu_pack_filter, brolly_pack_filter_t, pack_filter_item(a, item))
ITEM_KERNEL(cpu_resize, brolly_resize_t, resize_item(a, item))
ITEM_KERNEL(cpu_resize_parts, brolly_resize_t, resize_part(a, item))
ITEM_KERNEL(cpu_pool, brolly_pooling_args_t, pool_item(a, item, 0, 1))
ITEM_KERNEL(cpu_pool_indices, brolly_pool_indices_t, pool_indices_item(a, item, 0, 1))
ITEM_KERNEL(cpu_grid_sample, brolly_grid_sample_t, grid_sample_item(a, item))
ITEM_KERNEL(cpu_roi_align, brolly_roi_align_t, roi_align_item(a, item, 0, 1))
ITEM_KERNEL(cpu_deform_columns, brolly_deform_t, deform_item(a, item))
ITEM_KERNEL(cpu_fold_windows, brolly_fold_t, fold_item(a, item))
