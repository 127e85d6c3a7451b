#include "src/ep/partition.h"

// A node's stage is the most times that any path to it leaves the supported nodes.
size_t brolly_partition(brolly_partition_node_t* nodes, size_t node_count) {
  size_t stage_count = 0;
  for (size_t i = 0; i < node_count; ++i) {
    brolly_partition_node_t* node = &nodes[i];
    node->stage = 0;
    for (size_t p = 0; p < node->producer_count; ++p) {
      const brolly_partition_node_t* producer = &nodes[node->producers[p]];
      size_t stage = producer->stage + (producer->supported && !node->supported);
      if (stage > node->stage) node->stage = stage;
    }
    if (node->supported && node->stage >= stage_count) stage_count = node->stage + 1;
  }
  return stage_count;
}
