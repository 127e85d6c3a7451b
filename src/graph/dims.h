// What the graph proves about dimensions that a model leaves symbolic, by following them through
// views and through the arithmetic that builds a Reshape's shape.
#ifndef BROLLY_GRAPH_DIMS_H_
#define BROLLY_GRAPH_DIMS_H_

#include "src/graph/graph.h"

// BROLLY_UNKNOWN unless it is declared, or follows from a transpose or a reshape.
int32_t brolly_known_rank(const brolly_value_t* value);

// Whether two axes are as long as each other in every run. They count from the last, which is 1.
bool brolly_are_dims_equal(const brolly_value_t* a, int a_back, const brolly_value_t* b,
                           int b_back);

#endif  // BROLLY_GRAPH_DIMS_H_
