// Image primitives take their channels last, and ONNX has them first. Lowering therefore puts a
// transposition on each side of one. A rule then moves the second kind towards the outputs, until
// it meets the first kind and both vanish.
#ifndef BROLLY_GRAPH_CHANNELS_LAST_H_
#define BROLLY_GRAPH_CHANNELS_LAST_H_

#include "src/graph/graph.h"

// The transposition that moves axis 1 to the end, or back.
brolly_node_t brolly_move_channels(brolly_value_t* image, int rank, bool to_last);

// The shape of a transposition's result, as far as it is known.
brolly_shape_t brolly_transposed_shape(const brolly_node_t* transpose);

// The channels-last image of which `value` is the transposition, or NULL.
brolly_value_t* brolly_channels_last_source(const brolly_value_t* value);

#endif  // BROLLY_GRAPH_CHANNELS_LAST_H_
