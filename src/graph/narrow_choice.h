// Chooses which values of a float32 graph take a 16-bit type.
//
// Narrowing starts at products and embeddings, and spreads to whatever reads their results. What
// never meets such a result, as shape arithmetic and positions do not, thus stays float32. So does
// whatever a later node needs in full, and whatever a constant beyond the range of fp16 reaches.
#ifndef BROLLY_GRAPH_NARROW_CHOICE_H_
#define BROLLY_GRAPH_NARROW_CHOICE_H_

#include "src/graph/graph.h"

typedef struct brolly_narrow_choice_t {
  bool is_narrow;
  bool may_overflow;  // it may hold a mask, so a cast must keep its finite numbers finite
} brolly_narrow_choice_t;

// Gives a choice for each value, by index, which the caller frees. It changes no type, but may take
// a residual that must stay float32 out of its product.
brolly_status_t brolly_choose_narrow_values(brolly_graph_t* graph,
                                            brolly_narrow_choice_t** out_choices);

#endif  // BROLLY_GRAPH_NARROW_CHOICE_H_
