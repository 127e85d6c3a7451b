// The GPU's stable sort of lists of keys; see kernels/reduce/sort_args.h.
#ifndef BROLLY_PRIMS_REDUCE_SORT_H_
#define BROLLY_PRIMS_REDUCE_SORT_H_

#include "kernels/reduce/sort_args.h"
#include "src/prims/core/emitter.h"

typedef struct brolly_sort_t {
  int64_t count;  // of lists
  int32_t key_bytes;
  int64_t k;             // how many of each list are wanted
  brolly_top_k_t top_k;  // where they go, if it has values
} brolly_sort_t;

// Scratch memory for lists of this length.
brolly_status_t brolly_take_lists(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                  int64_t length, brolly_lists_t* out_lists);

// Overwrites the lists, and replaces them by the sorted ones.
brolly_status_t brolly_emit_sort(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                 brolly_lists_t* lists);

// What that takes for whole lists of this length.
double brolly_sort_cycles(const brolly_target_t* target, int64_t count, int64_t length);

#endif  // BROLLY_PRIMS_REDUCE_SORT_H_
