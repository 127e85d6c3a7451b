#include "src/prims/reduce/sort.h"

#include "kernels/extent.h"
#include "src/prims/core/selector.h"

// The first pass compares each element with all of a span, which saves launches where the device
// has threads to spare.
#define SHORT_FIRST_SPAN 64
#define LONG_FIRST_SPAN 512
#define THREADS_A_PROCESSOR 1024
// Of a block in one pass.
#define BUSY_CYCLES 1200.0
#define WAITING_CYCLES 3000.0

static int64_t first_span(const brolly_target_t* target, int64_t elements) {
  bool is_small = elements <= (int64_t)target->processors * THREADS_A_PROCESSOR;
  return is_small ? LONG_FIRST_SPAN : SHORT_FIRST_SPAN;
}

brolly_status_t brolly_take_lists(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                  int64_t length, brolly_lists_t* out_lists) {
  void* indices;
  BROLLY_TRY(brolly_emitter_scratch(emitter, sort->count * length, sizeof(int32_t), &indices));
  *out_lists = (brolly_lists_t){NULL, indices, length};
  return brolly_emitter_scratch(emitter, sort->count * length, (size_t)sort->key_bytes,
                                &out_lists->keys);
}

brolly_status_t brolly_emit_sort(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                 brolly_lists_t* lists) {
  brolly_kernel_id_t kernel =
      sort->key_bytes == 8 ? BROLLY_KERNEL_merge_64 : BROLLY_KERNEL_merge_32;
  int64_t ways = first_span(brolly_emitter_target(emitter), sort->count * lists->length);
  brolly_merge_t merge = {.from = *lists, .run = 1, .ways = (int32_t)ways, .k = sort->k};
  if (lists->length > ways || !sort->top_k.values) {
    BROLLY_TRY(brolly_take_lists(emitter, sort, lists->length, &merge.to));
  }
  for (;;) {
    int64_t span = (int64_t)merge.run * merge.ways;
    int64_t full_runs = (merge.from.length - 1) / span;
    int64_t run = brolly_min(span, sort->k);
    merge.to.length = full_runs * run + brolly_min(run, merge.from.length - full_runs * span);
    merge.count = sort->count * merge.from.length;
    if (full_runs == 0) merge.top_k = sort->top_k;
    brolly_grid_t grid = {.x = brolly_ceil_div(merge.count, BROLLY_MERGE_THREADS),
                          .threads = BROLLY_MERGE_THREADS};
    BROLLY_TRY(brolly_emit(emitter, kernel, grid, &merge, sizeof(merge)));
    *lists = merge.to;
    if (full_runs == 0) return NULL;
    merge.to = merge.from;
    merge.from = *lists;
    merge.run = (int32_t)run;
    merge.ways = BROLLY_MERGE_WAYS;
  }
}

double brolly_sort_cycles(const brolly_target_t* target, int64_t count, int64_t length) {
  brolly_cost_t pass = {.blocks = brolly_ceil_div(count * length, BROLLY_MERGE_THREADS),
                        .resident = THREADS_A_PROCESSOR / BROLLY_MERGE_THREADS,
                        .busy = BUSY_CYCLES,
                        .latency = WAITING_CYCLES,
                        .extra = BROLLY_LAUNCH_CYCLES};
  int passes = 1;
  for (int64_t span = first_span(target, count * length); span < length;
       span *= BROLLY_MERGE_WAYS) {
    ++passes;
  }
  return passes * brolly_cycles(target, pass);
}
