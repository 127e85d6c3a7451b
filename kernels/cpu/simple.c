// The simple kernels on the CPU, where a block takes its items in turn.
#include "kernels/cpu/dialect.h"

#include "kernels/cpu/kernel.h"
#include "kernels/simple/channel_norm.h"
#include "kernels/simple/general.h"
#include "kernels/simple/map.h"
#include "kernels/simple/move.h"
#include "kernels/simple/norm.h"
#include "kernels/simple/quantise.h"
#include "kernels/simple/reduce.h"
#include "kernels/simple/resize.h"
#include "kernels/simple/rotary.h"
#include "kernels/simple/rows.h"
#include "kernels/simple/stencil.h"
#include "kernels/simple/top_k.h"
#include "kernels/simple/window_cache.h"

#define BROLLY_CPU_KERNEL(name) void brolly_##name(const void*, const brolly_cpu_block_t*);
#include "kernels/cpu/simple.inc"
#undef BROLLY_CPU_KERNEL

#define ITEM_KERNEL(name, arguments_t, statement)                                                  \
  void brolly_##name(const void* arguments, const brolly_cpu_block_t* block) {                     \
    const arguments_t* a = arguments;                                                              \
    int64_t first = block->index[0] * a->work.per_block;                                           \
    for (int64_t item = first; item < a->work.items && item - first < a->work.per_block; ++item) { \
      statement;                                                                                   \
    }                                                                                              \
  }

ITEM_KERNEL(cpu_map, brolly_map_t, map_item(a, item, false))
ITEM_KERNEL(cpu_copy, brolly_copy_t, copy_item(a, item))
ITEM_KERNEL(cpu_concat, brolly_concat_t, concat_item(a, item))
ITEM_KERNEL(cpu_store, brolly_store_t, store_item(a, item))
ITEM_KERNEL(cpu_gather, brolly_gather_t, gather_item(a, item))
ITEM_KERNEL(cpu_quantised_gather, brolly_quantised_gather_t, quantised_gather_item(a, item))
ITEM_KERNEL(cpu_rotary, brolly_rotary_t, rotary_item(a, item))
ITEM_KERNEL(cpu_reduce, brolly_reduce_t, reduce_item(a, item))
ITEM_KERNEL(cpu_norm, brolly_norm_t, norm_row(a, item, 0, 1))
ITEM_KERNEL(cpu_window_lengths, brolly_window_cache_t, window_lengths_item(a, item))
ITEM_KERNEL(cpu_window_evict, brolly_window_cache_t, window_evict_item(a, item))
ITEM_KERNEL(cpu_matmul, brolly_matmul_t, matmul_item(a, item))
ITEM_KERNEL(cpu_indexed, brolly_indexed_t, indexed_item(a, item))
ITEM_KERNEL(cpu_combine, brolly_combine_t, combine_item(a, item))
ITEM_KERNEL(cpu_quantise, brolly_quantise_t, quantise_item(a, item))
ITEM_KERNEL(cpu_pad, brolly_pad_t, pad_item(a, item))
ITEM_KERNEL(cpu_band, brolly_band_t, band_item(a, item))
ITEM_KERNEL(cpu_range, brolly_ramp_t, range_item(a, item))
ITEM_KERNEL(cpu_scan, brolly_scan_t, scan_item(a, item))
ITEM_KERNEL(cpu_softmax, brolly_rows_t, softmax_row(a, item, 0, 1))
ITEM_KERNEL(cpu_layer_norm, brolly_rows_t, layer_norm_row(a, item, 0, 1))
ITEM_KERNEL(cpu_depthwise, brolly_depthwise_t, depthwise_item(a, item))
ITEM_KERNEL(cpu_overlap, brolly_overlap_t, overlap_item(a, item))
ITEM_KERNEL(cpu_unfold, brolly_unfold_t, unfold_item(a, item))
ITEM_KERNEL(cpu_pack_filter, brolly_pack_filter_t, pack_filter_item(a, item))
ITEM_KERNEL(cpu_resize, brolly_resize_t, resize_item(a, item))
ITEM_KERNEL(cpu_merge_runs, brolly_merge_t, merge_item(a, item))
ITEM_KERNEL(cpu_pool, brolly_pooling_args_t, pool_item(a, item, 0, 1))
ITEM_KERNEL(cpu_measure_pixels, brolly_channel_norm_t, measure_pixels_item(a, item))
ITEM_KERNEL(cpu_measure_plane, brolly_channel_norm_t, measure_plane_item(a, item, 0, 1))
ITEM_KERNEL(cpu_join_moments, brolly_channel_norm_t, join_moments_item(a, item, 0, 1))
ITEM_KERNEL(cpu_scale_channels, brolly_channel_norm_t, scale_channels_item(a, item))
