// This family's kernels that have one source for the CPU and the GPU.
#include "kernels/arch/dialect_cpu.h"

#include "kernels/movement/args.h"
#include "kernels/movement/move.h"

ITEM_KERNEL(cpu_copy, brolly_copy_t, copy_item(a, item))
ITEM_KERNEL(cpu_concat, brolly_concat_t, concat_item(a, item))
ITEM_KERNEL(cpu_store, brolly_store_t, store_item(a, item))
ITEM_KERNEL(cpu_gather, brolly_gather_t, gather_item(a, item))
ITEM_KERNEL(cpu_quantised_gather, brolly_quantised_gather_t, quantised_gather_item(a, item))
ITEM_KERNEL(cpu_pad, brolly_pad_t, pad_item(a, item))
ITEM_KERNEL(cpu_band, brolly_band_t, band_item(a, item))
ITEM_KERNEL(cpu_range, brolly_ramp_t, range_item(a, item))
