// A constant matrix that the graph dequantises, as a quantised weight that a product can read.
#ifndef BROLLY_GRAPH_DEQUANTISED_WEIGHT_H_
#define BROLLY_GRAPH_DEQUANTISED_WEIGHT_H_

#include "src/graph/graph.h"

// `b` is [k, n], or [n, k] if `transposes`. Gives NULL unless it is such a matrix, or the transpose
// of one, with scales that no weight's blocks contradict. Reads the constants, and rewrites them
// once into memory that lasts until the model is loaded.
brolly_status_t brolly_dequantised_weight(brolly_graph_t* graph, const brolly_value_t* b,
                                          bool transposes, const brolly_weight_t** out_weight);

#endif  // BROLLY_GRAPH_DEQUANTISED_WEIGHT_H_
