#include "src/prims/core/iterator.h"

#include "kernels/extent.h"

// A GPU's items get more than one lane once each processor has so many threads.
#define THREADS_THAT_FILL_A_PROCESSOR 1024
// Neighbouring threads that read this few neighbouring elements waste half of what they fetch.
#define SHORT_RUN 8.0
// On the CPU the innermost axis is best for the caches, unless it has fewer elements than this.
#define SHORT_ROW 16

int64_t brolly_count_elements(const brolly_extent_t* extent) {
  int64_t count = 1;
  for (int axis = 0; axis < extent->rank; ++axis) count *= extent->dims[axis];
  return count;
}

// How many useful lanes an item has, if they run along an axis that has `inner` elements within.
static double merit(int64_t length, int64_t inner, int64_t lanes, bool are_adjacent) {
  if (are_adjacent) return (double)brolly_min(length, SHORT_ROW);
  double items = (double)brolly_ceil_div(length, lanes);
  double run = items * (double)inner;
  return (double)length / items * run / (run + SHORT_RUN);
}

brolly_iterator_t brolly_iterate(const brolly_emitter_t* emitter, const brolly_extent_t* extent,
                                 brolly_lane_rule_t rule) {
  static const brolly_extent_t scalar = {{1}, 1};
  if (extent->rank == 0) extent = &scalar;
  bool are_adjacent = rule.are_adjacent || brolly_emits_for_cpu(emitter);
  int64_t lanes = rule.most ? rule.most : brolly_lanes(emitter);
  if (!are_adjacent) {
    int64_t threads = (int64_t)emitter->target->processors * THREADS_THAT_FILL_A_PROCESSOR;
    lanes = brolly_min(
        lanes, brolly_max(brolly_ceil_div(brolly_count_elements(extent), threads), rule.least));
  }
  lanes = brolly_max(lanes, 1);

  brolly_iterator_t iterator = {.rank = (int16_t)extent->rank};
  double best = 0;
  int64_t stride = 1;
  for (int axis = 0; axis < extent->rank; ++axis) {
    int64_t length = extent->dims[axis];
    iterator.axes[axis] = (brolly_iterator_axis_t){brolly_long_divisor(length), stride};
    double own = merit(length, stride, lanes, are_adjacent);
    if (own > best && (!rule.axes || rule.axes >> axis & 1)) {
      best = own;
      iterator.lane_axis = (int16_t)axis;
    }
    stride *= length;
  }

  int64_t length = extent->dims[iterator.lane_axis];
  int64_t items = brolly_ceil_div(length, lanes);
  lanes = are_adjacent ? brolly_min(lanes, length) : brolly_ceil_div(length, items);
  iterator.axes[iterator.lane_axis].items = brolly_long_divisor(items);
  iterator.lanes = (int16_t)lanes;
  iterator.item_step = are_adjacent ? lanes : 1;
  iterator.lane_step = are_adjacent ? 1 : items;
  iterator.full_items = are_adjacent ? length / lanes : length - (lanes - 1) * items;
  iterator.fewer_lanes = (int16_t)(are_adjacent ? length % lanes : lanes - 1);
  return iterator;
}

int64_t brolly_count_items(const brolly_iterator_t* iterator) {
  int64_t count = 1;
  for (int axis = 0; axis < iterator->rank; ++axis) count *= iterator->axes[axis].items.value;
  return count;
}

brolly_status_t brolly_emit_teams(brolly_emitter_t* emitter, const brolly_iterator_t* iterator,
                                  brolly_kernel_id_t kernel, int team, void* arguments,
                                  size_t argument_bytes) {
  brolly_work_t* work = arguments;
  *work = (brolly_work_t){brolly_count_items(iterator), BROLLY_SIMPLE_THREADS / team};
  int64_t blocks = brolly_ceil_div(work->items, work->per_block);
  brolly_grid_t grid = {.x = brolly_min(blocks, BROLLY_ITERATOR_GRID_WIDTH),
                        .y = brolly_ceil_div(blocks, BROLLY_ITERATOR_GRID_WIDTH),
                        .threads = BROLLY_SIMPLE_THREADS};
  return brolly_emit(emitter, kernel, grid, arguments, argument_bytes);
}

brolly_status_t brolly_emit_iteration(brolly_emitter_t* emitter, const brolly_iterator_t* iterator,
                                      brolly_kernel_id_t cpu, brolly_kernel_id_t gpu,
                                      int64_t elements, void* arguments, size_t argument_bytes) {
  if (!brolly_emits_for_cpu(emitter)) {
    return brolly_emit_teams(emitter, iterator, gpu, 1, arguments, argument_bytes);
  }
  brolly_item_kernel_t kernel = {cpu, .items = brolly_count_items(iterator),
                                 .elements = iterator->lanes * brolly_max(elements, 1)};
  return brolly_emit_items(emitter, kernel, arguments, argument_bytes);
}

brolly_iterator_t brolly_iterate_images(const brolly_emitter_t* emitter,
                                        const brolly_extent_t* extent) {
  // Where vectors would not give each processor a block, single elements make more threads.
  int64_t least = (int64_t)emitter->target->processors * BROLLY_SIMPLE_THREADS * BROLLY_GPU_LANES;
  bool has_vectors =
      extent->dims[0] % BROLLY_GPU_LANES == 0 && brolly_count_elements(extent) >= least;
  brolly_lane_rule_t rule = {.axes = has_vectors ? 1 : 1 | 1u << extent->rank >> 1,
                             .are_adjacent = has_vectors};
  // The CPU's caches would not hold the rows of many images at once.
  if (brolly_emits_for_cpu(emitter) && extent->dims[0] < BROLLY_GPU_LANES) {
    rule.most = BROLLY_GPU_LANES;
  }
  return brolly_iterate(emitter, extent, rule);
}
