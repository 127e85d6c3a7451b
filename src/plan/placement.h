// Decides which values live on the host, and adds the nodes that carry values across.
#ifndef BROLLY_PLAN_PLACEMENT_H_
#define BROLLY_PLAN_PLACEMENT_H_

#include "src/graph/graph.h"

// Afterwards every input is where its node reads it, and each output of the graph is a value of its
// own that a node makes on the device.
brolly_status_t brolly_place(brolly_graph_t* graph);

#endif  // BROLLY_PLAN_PLACEMENT_H_
