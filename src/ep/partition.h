// Splits a graph's supported nodes into groups that can each run as one node.
#ifndef BROLLY_EP_PARTITION_H_
#define BROLLY_EP_PARTITION_H_

#include <stdbool.h>
#include <stddef.h>

typedef struct brolly_partition_node_t {
  bool supported;
  const size_t* producers;  // the indices of the nodes whose outputs it reads, all before its own
  size_t producer_count;
  size_t stage;  // the result
} brolly_partition_node_t;

// Gives each node a stage, and returns one more than the last stage of a supported node. The
// supported nodes of a stage form a group: no path leaves a group and returns to it, and no fewer
// groups would do. Takes time linear in nodes and edges.
size_t brolly_partition(brolly_partition_node_t* nodes, size_t node_count);

#endif  // BROLLY_EP_PARTITION_H_
