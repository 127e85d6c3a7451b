// Computes, as a model loads, the nodes that read only constants. The CPU's kernels do the work, so
// the results are those of a run.
#ifndef BROLLY_PLAN_FOLDING_H_
#define BROLLY_PLAN_FOLDING_H_

#include "src/graph/graph.h"

typedef enum brolly_folding_t {
  // Leaves the transposition of a large matrix, which a product reads through, and the
  // dequantisation of what may be a filter, whose codes a convolution may take.
  BROLLY_FOLD_BUT_WEIGHTS,
  BROLLY_FOLD_ALL,
} brolly_folding_t;

// Turns into constants the results of the nodes behind `after`, or of all nodes if that is NULL.
// A node stays if its result is large, or if it fails: it may lie in a branch that no run takes.
brolly_status_t brolly_fold_constants(brolly_graph_t* graph, const brolly_node_t* after,
                                      brolly_folding_t folding);

// Folds the dequantisation that makes `value`, if it was left for that reason.
brolly_status_t brolly_fold_dequantised(brolly_graph_t* graph, const brolly_value_t* value);

#endif  // BROLLY_PLAN_FOLDING_H_
