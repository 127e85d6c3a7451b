// Arguments of the scatters. Updates that meet give the same result in every run: without a
// reduction the last one stays.
#ifndef BROLLY_KERNELS_REDUCE_SCATTER_ARGS_H_
#define BROLLY_KERNELS_REDUCE_SCATTER_ARGS_H_

#include "kernels/divisor.h"
#include "kernels/reduce/sort_args.h"

// Of sorted updates, each level holds the result of 2^this many of the level below.
#define BROLLY_SCATTER_LEVEL_BITS 5
#define BROLLY_SCATTER_LEVELS 6

// Where each update goes. The table is a list of slices, and an update is one slice with a tuple of
// `depth` indices.
typedef struct brolly_targets_t {
  const void* indices;
  brolly_fault_sink_t fault;
  // What an update's own coordinates add to its target.
  brolly_extent_t extent;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t axis_lengths[BROLLY_MAX_RANK];  // at least 1
  int64_t axis_strides[BROLLY_MAX_RANK];
  int32_t depth;
  brolly_type_t index_type;
} brolly_targets_t;

// What every step needs. Without a reduction an element may be any unit of up to 16 bytes.
typedef struct brolly_scatter_t {
  brolly_operand_t updates;
  void* y;
  brolly_reciprocal_t run;  // the elements of a slice
  brolly_key_order_t order;
  brolly_reduction_t reduction;
  int32_t reduces;
} brolly_scatter_t;

// Integer atomics, whose order does not matter, gather the updates in cells that start as zero.
//
// Floats are added in fixed point, with `fraction_bits` below a top exponent. That of `totals`
// comes from a sample of the updates, and serves those that it holds exactly. The rest, often none,
// go to `rests` in a second pass, whose top exponent is that of the largest such update of the
// element.
//
// A product of floats is a sum of logarithms in fixed point, whose top bit counts negative factors.
typedef struct brolly_scatter_cells_t {
  // For each element its total or the key of its extreme.
  uint64_t* totals;
  uint64_t* rests;
  // The magnitude of that largest update, or whether a product has a zero or an infinity. Without a
  // reduction, for each slice, one more than the number of its last update.
  uint32_t* peaks;
  uint32_t* blocks_with_rests;  // whether each block has work in the second pass
  int32_t* top_exponent;
  int32_t fraction_bits;
  int32_t is_second_pass;
} brolly_scatter_cells_t;

// The same as brolly_targets_t for most scatters of single elements: those whose updates have at
// most three axes once merged, and whose places fit in 31 bits.
typedef struct brolly_short_targets_t {
  brolly_divisor_t dims[2];
  int32_t strides[3];
  int32_t exist;
} brolly_short_targets_t;

// An item of the first kernel is 16 bytes of cells, one of the second an element of the updates, or
// without a reduction an update, and one of the third an element of y.
typedef struct brolly_scatter_atomic_t {
  brolly_work_t work;
  brolly_scatter_t scatter;
  brolly_targets_t targets;
  brolly_short_targets_t short_targets;
  brolly_scatter_cells_t cells;
  const void* table;
  void* memory;  // of all the cells
  int64_t update_elements;
} brolly_scatter_atomic_t;

// The other way is to sort the updates by their targets, which are their keys. An item of the first
// kernel is an update. One of the second is an element of a sorted update or, while it fills one of
// the levels, an element of that.
typedef struct brolly_scatter_sorted_t {
  brolly_work_t work;
  brolly_scatter_t scatter;
  brolly_targets_t targets;
  brolly_lists_t sorted;  // as one list
  // Each entry has the result of those of its updates that go where its first does.
  uint64_t* levels[BROLLY_SCATTER_LEVELS];
  int64_t meeting;  // the most updates that one target can have
  int32_t filled_levels;
  int32_t is_last;
} brolly_scatter_sorted_t;

// The CPU takes the updates in order. An item is `lanes` neighbouring columns of updates, each of
// which is all that could meet: `count` elements, `stride` apart.
typedef struct brolly_cpu_scatter_t {
  brolly_work_t work;
  brolly_scatter_t scatter;
  brolly_targets_t targets;
  double* totals;  // like y, for sums and products of floats; only targets are touched
  int64_t count;
  int64_t stride;
  int64_t lanes;
} brolly_cpu_scatter_t;

#endif  // BROLLY_KERNELS_REDUCE_SCATTER_ARGS_H_
