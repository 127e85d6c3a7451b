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

static bool drop_if_broken(brolly_partition_node_t* nodes, brolly_partition_node_t* node) {
  bool dropped = false;
  for (size_t p = 0; p < node->tie_count; ++p) {
    brolly_partition_node_t* producer = &nodes[node->producers[p]];
    if (producer->supported == node->supported &&
        (!node->supported || producer->stage == node->stage)) {
      continue;
    }
    producer->supported = node->supported = false;
    dropped = true;
  }
  return dropped;
}

// A sweep in each direction settles a chain. Another round is needed only where stages have moved.
void brolly_drop_broken_ties(brolly_partition_node_t* nodes, size_t node_count) {
  for (bool dropped = true; dropped;) {
    dropped = false;
    brolly_partition(nodes, node_count);
    for (size_t i = 0; i < node_count; ++i) dropped |= drop_if_broken(nodes, &nodes[i]);
    for (size_t i = node_count; i-- > 0;) dropped |= drop_if_broken(nodes, &nodes[i]);
  }
}

// A copy crosses the bus at about the speed of one pass over the tensor on the CPU, and comes with
// a wait and with the cost of one more fused node.
#define WORK_OF_A_COPY 3

static size_t find_root(brolly_island_t* islands, size_t node) {
  while (islands[node].root != node) {
    node = islands[node].root = islands[islands[node].root].root;
  }
  return node;
}

void brolly_drop_small_islands(brolly_partition_node_t* nodes, size_t node_count,
                               brolly_island_t* islands) {
  for (size_t i = 0; i < node_count; ++i) {
    const brolly_partition_node_t* node = &nodes[i];
    islands[i] = (brolly_island_t){.root = i, .work = node->work};
    bool is_copied_in = false;
    for (size_t p = 0; p < node->producer_count; ++p) {
      size_t producer = node->producers[p];
      if (!nodes[producer].supported) {
        is_copied_in = true;
      } else if (!node->supported) {
        islands[find_root(islands, producer)].copies += !islands[producer].is_copied_out;
        islands[producer].is_copied_out = true;
      } else if (nodes[producer].stage == node->stage) {
        brolly_island_t* joined = &islands[find_root(islands, producer)];
        if (joined->root == i) continue;
        joined->root = i;
        islands[i].work += joined->work;
        islands[i].copies += joined->copies;
      }
    }
    islands[i].copies += is_copied_in;
  }
  for (size_t i = 0; i < node_count; ++i) {
    const brolly_island_t* island = &islands[find_root(islands, i)];
    if (island->work < WORK_OF_A_COPY * island->copies) nodes[i].supported = false;
  }
}
