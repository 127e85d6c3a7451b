// Splits a graph's supported nodes into groups that can each run as one node.
#ifndef BROLLY_EP_PARTITION_H_
#define BROLLY_EP_PARTITION_H_

#include <stdbool.h>
#include <stddef.h>

// Of a node that stays on the GPU whatever has to be copied for it.
#define BROLLY_HEAVY_WORK 65536

typedef struct brolly_partition_node_t {
  bool supported;
  const size_t* producers;  // the indices of the nodes whose outputs it reads, all before its own
  size_t producer_count;
  size_t stage;      // the result
  size_t work;       // in passes over a tensor, roughly; at most BROLLY_HEAVY_WORK
  size_t tie_count;  // so many of the first producers give values that cannot cross between groups
} brolly_partition_node_t;

// Gives each node a stage, and returns one more than the last stage of a supported node. The
// supported nodes of a stage form a group: no path leaves a group and returns to it, and no fewer
// groups would do. Takes time linear in nodes and edges.
size_t brolly_partition(brolly_partition_node_t* nodes, size_t node_count);

// Makes unsupported both ends of every tie that would not lie within one group.
void brolly_drop_broken_ties(brolly_partition_node_t* nodes, size_t node_count);

typedef struct brolly_island_t {
  size_t root;    // another node of the same island, or the node itself
  size_t work;    // these two are of the whole island, at its root
  size_t copies;  // to and from unsupported nodes
  bool is_copied_out;
} brolly_island_t;

// An island is a connected part of a group. Makes unsupported the nodes of each one that does too
// little to pay for its copies. The nodes have their stages, and need new ones afterwards.
// `islands` is scratch memory, with one element for each node.
void brolly_drop_small_islands(brolly_partition_node_t* nodes, size_t node_count,
                               brolly_island_t* islands);

#endif  // BROLLY_EP_PARTITION_H_
