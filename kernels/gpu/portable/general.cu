// The simple kernels that decoders do not need.
#include "kernels/gpu/portable/dialect.h"

#include "kernels/simple/general.h"
#include "kernels/simple/quantise.h"
#include "kernels/simple/rows.h"

ITEM_KERNEL(matmul, brolly_matmul_t, matmul_item)
ITEM_KERNEL(indexed, brolly_indexed_t, indexed_item)
ITEM_KERNEL(combine, brolly_combine_t, combine_item)
ITEM_KERNEL(quantise, brolly_quantise_t, quantise_item)
ITEM_KERNEL(pad, brolly_pad_t, pad_item)
ITEM_KERNEL(band, brolly_band_t, band_item)
ITEM_KERNEL(range, brolly_ramp_t, range_item)
ITEM_KERNEL(scan, brolly_scan_t, scan_item)
ROW_KERNEL(softmax_by_thread, brolly_rows_t, softmax_row, 1)
ROW_KERNEL(softmax_by_wave, brolly_rows_t, softmax_row, WAVE_SIZE)
ROW_KERNEL(softmax_by_block, brolly_rows_t, softmax_row, BROLLY_SIMPLE_THREADS)
ROW_KERNEL(layer_norm_by_wave, brolly_rows_t, layer_norm_row, WAVE_SIZE)
ROW_KERNEL(layer_norm_by_block, brolly_rows_t, layer_norm_row, BROLLY_SIMPLE_THREADS)
