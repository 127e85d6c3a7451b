#include "src/prims/gemm/transcode.h"

#include "kernels/extent.h"
#include "src/prims/core/simple.h"

enum { GPU_ROW_THREADS = 32 };

brolly_row_bytes_t brolly_row_bytes(const brolly_weight_format_t* format) {
  int64_t size = brolly_type_size(format->type);
  if (!format->bits) return (brolly_row_bytes_t){.values = format->k * size};
  int64_t blocks = brolly_ceil_div(format->k, format->block);
  return (brolly_row_bytes_t){
      .values = blocks * format->block * format->bits / 8,
      .scales = blocks * size,
      .zero_points = format->has_zero_points ? brolly_ceil_div(blocks * format->bits, 8) : 0};
}

brolly_status_t brolly_emit_transcode(brolly_emitter_t* emitter, brolly_transcode_t transcode,
                                      int64_t rows) {
  transcode.bytes = brolly_row_bytes(&transcode.format);
  transcode.threads = brolly_emits_for_cpu(emitter) ? 1 : GPU_ROW_THREADS;
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_transcode, BROLLY_KERNEL_transcode,
                                 rows * transcode.threads, transcode.format.k};
  return brolly_emit_items(emitter, kernel, &transcode, sizeof(transcode));
}
