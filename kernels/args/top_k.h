// The k first elements of each row in sorted order. The rules of simple.h hold.
#ifndef BROLLY_KERNELS_ARGS_TOP_K_H_
#define BROLLY_KERNELS_ARGS_TOP_K_H_

#include "kernels/args/simple.h"

#define BROLLY_MERGE_WAYS 4

// One pass of a merge sort that drops whatever falls past the k-th place of a run. A run lists in
// order the best of `span` neighbouring elements, and has min(span, k) slots. An item is one slot
// of `from`, and finds its own place among BROLLY_MERGE_WAYS runs.
typedef struct brolly_merge_t {
  brolly_work_t work;
  const void* x;
  const int32_t* from;  // [rows, runs, slots]; NULL if the span is one
  int32_t* to;          // NULL in the last pass, which writes the two below
  void* values;
  int64_t* indices;
  int64_t width;
  int64_t stride;
  int64_t k;
  int64_t span;
  int64_t runs;
  brolly_type_t type;
  int32_t largest_first;
} brolly_merge_t;

#endif  // BROLLY_KERNELS_ARGS_TOP_K_H_
