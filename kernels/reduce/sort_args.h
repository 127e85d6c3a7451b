// Arguments of selection and sorting, behind TopK and some scatters. The highest key comes first,
// and of equal keys the earliest.
#ifndef BROLLY_KERNELS_REDUCE_SORT_ARGS_H_
#define BROLLY_KERNELS_REDUCE_SORT_ARGS_H_

#include "kernels/reduce/args.h"

#define BROLLY_MERGE_WAYS 4
#define BROLLY_MERGE_THREADS 256

// Dense lists of keys, of 32 or 64 bits, and of where each came from.
typedef struct brolly_lists_t {
  void* keys;
  int32_t* indices;
  int64_t length;
} brolly_lists_t;

// Lists the best k of each part, or all of a shorter one, in the order that they had. A part is one
// step long.
typedef struct brolly_select_t {
  brolly_division_t division;
  brolly_operand_t x;
  const int32_t* indices;  // laid out as x; NULL for the positions
  brolly_lists_t to;
  brolly_key_order_t order;
  int64_t k;
} brolly_select_t;

// TopK's tensors. Those of the results have lines of k elements.
typedef struct brolly_top_k_t {
  brolly_operand_t x;
  void* values;
  int64_t* indices;
  int64_t length;
  int64_t inner;
} brolly_top_k_t;

// One pass of a merge sort, which drops whatever falls past the k-th place of a run. A thread finds
// the place of one element among `ways` sorted runs.
typedef struct brolly_merge_t {
  brolly_lists_t from;
  brolly_lists_t to;
  brolly_top_k_t top_k;  // takes the place of `to`, if it has values
  int64_t count;         // of elements in all the lists
  int32_t run;
  int32_t ways;  // BROLLY_MERGE_WAYS, unless a run is one element
  int64_t k;
} brolly_merge_t;

// The CPU keeps the best k of a line in a heap. An item is a line.
typedef struct brolly_ranked_t {
  uint64_t key;
  int64_t index;
} brolly_ranked_t;

typedef struct brolly_cpu_top_k_t {
  brolly_work_t work;
  brolly_top_k_t top_k;
  brolly_ranked_t* heaps;  // [lines, k]
  brolly_key_order_t order;
  int64_t k;
} brolly_cpu_top_k_t;

#endif  // BROLLY_KERNELS_REDUCE_SORT_ARGS_H_
