// Kernels in which a thread makes one element, or one unit, at a time.
#include "kernels/gpu/portable/dialect.h"

#include "kernels/simple/move.h"
#include "kernels/simple/rotary.h"
#include "kernels/simple/window_cache.h"

ITEM_KERNEL(strided_copy, brolly_copy_t, copy_item)
ITEM_KERNEL(concat, brolly_concat_t, concat_item)
ITEM_KERNEL(store_bytes, brolly_store_t, store_item)
ITEM_KERNEL(gather, brolly_gather_t, gather_item)
ITEM_KERNEL(quantised_gather, brolly_quantised_gather_t, quantised_gather_item)
ITEM_KERNEL(rotary, brolly_rotary_t, rotary_item)
ITEM_KERNEL(window_lengths, brolly_window_cache_t, window_lengths_item)
ITEM_KERNEL(window_evict, brolly_window_cache_t, window_evict_item)
