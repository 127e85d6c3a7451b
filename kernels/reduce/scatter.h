// What the scatters of the CPU and the GPU share. Include a dialect first.
#ifndef BROLLY_KERNELS_REDUCE_SCATTER_H_
#define BROLLY_KERNELS_REDUCE_SCATTER_H_

#include "kernels/arch/element.h"
#include "kernels/reduce/scatter_args.h"

DEVICE int64_t load_index(const brolly_targets_t* a, int64_t update, int axis) {
  return axis < a->depth ? load_integer(a->indices, a->index_type, update * a->depth + axis) : 0;
}

// The slice of the table. The caller has loaded the first index, perhaps beside others.
DEVICE int64_t find_target_from(const brolly_targets_t* a, int64_t update, int64_t index) {
  int64_t target = strided_offset(&a->extent, a->strides, update);
  KEEP_ROLLED for (int axis = 0; axis < a->depth; index = load_index(a, update, ++axis)) {
    target += brolly_checked_index(a->fault, index, a->axis_lengths[axis]) * a->axis_strides[axis];
  }
  return target;
}

DEVICE int64_t find_target(const brolly_targets_t* a, int64_t update) {
  return find_target_from(a, update, load_index(a, update, 0));
}

DEVICE bool scatters_extremes(const brolly_scatter_t* a) {
  return a->reduction == BROLLY_REDUCTION_MAX || a->reduction == BROLLY_REDUCTION_MIN;
}

// Whether the reduction rounds, so that its order matters.
DEVICE bool scatters_reals(const brolly_scatter_t* a) {
  return a->reduces && a->order.infinity && !scatters_extremes(a);
}

// The reductions that do not, on the elements' bits. Sums and products wrap.
DEVICE uint64_t combine_bits(const brolly_scatter_t* a, uint64_t x, uint64_t y) {
  if (a->reduction == BROLLY_REDUCTION_SUM) return x + y;
  if (a->reduction == BROLLY_REDUCTION_PRODUCT) return x * y;
  return brolly_extreme_key(a->order, y) > brolly_extreme_key(a->order, x) ? y : x;
}

DEVICE double combine_reals(const brolly_scatter_t* a, double x, double y) {
  return a->reduction == BROLLY_REDUCTION_SUM ? x + y : x * y;
}

#endif  // BROLLY_KERNELS_REDUCE_SCATTER_H_
