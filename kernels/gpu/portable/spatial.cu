// The simple kernels of vision models.
#include "kernels/gpu/portable/dialect.h"

#include "kernels/simple/channel_norm.h"
#include "kernels/simple/resize.h"
#include "kernels/simple/stencil.h"
#include "kernels/simple/top_k.h"

ITEM_KERNEL(depthwise, brolly_depthwise_t, depthwise_item)
ITEM_KERNEL(overlap, brolly_overlap_t, overlap_item)
ITEM_KERNEL(unfold, brolly_unfold_t, unfold_item)
ITEM_KERNEL(pack_filter, brolly_pack_filter_t, pack_filter_item)
ITEM_KERNEL(resize, brolly_resize_t, resize_item)
ITEM_KERNEL(merge_runs, brolly_merge_t, merge_item)
ROW_KERNEL(pool_by_thread, brolly_pooling_args_t, pool_item, 1)
ROW_KERNEL(pool_by_wave, brolly_pooling_args_t, pool_item, WAVE_SIZE)
ROW_KERNEL(pool_by_block, brolly_pooling_args_t, pool_item, BROLLY_SIMPLE_THREADS)
ITEM_KERNEL(measure_pixels, brolly_channel_norm_t, measure_pixels_item)
ROW_KERNEL(measure_plane, brolly_channel_norm_t, measure_plane_item, WAVE_SIZE)
ROW_KERNEL(join_moments, brolly_channel_norm_t, join_moments_item, BROLLY_SIMPLE_THREADS)
ITEM_KERNEL(scale_channels, brolly_channel_norm_t, scale_channels_item)
