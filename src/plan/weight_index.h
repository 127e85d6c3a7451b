// Finds a weight that an earlier model of the session has already brought onto the device.
#ifndef BROLLY_PLAN_WEIGHT_INDEX_H_
#define BROLLY_PLAN_WEIGHT_INDEX_H_

#include "src/graph/graph.h"

// A digest of all that decides a weight's bytes on the device: its layout, and its place in a file
// or else its contents. Names and addresses would not do, since ORT reuses both among subgraphs.
typedef struct brolly_weight_key_t {
  uint64_t words[4];
} brolly_weight_key_t;

// Zeroed, it is empty. Not thread-safe.
typedef struct brolly_weight_index_t {
  struct brolly_weight_entry_t* entries;
  size_t count;
  size_t capacity;
} brolly_weight_index_t;

brolly_weight_key_t brolly_key_of_constant(const brolly_value_t* constant);
brolly_weight_key_t brolly_key_of_matrix(const brolly_weight_t* weight);

// NULL if there is none.
void* brolly_weight_index_find(const brolly_weight_index_t* index, const brolly_weight_key_t* key);
brolly_status_t brolly_weight_index_add(brolly_weight_index_t* index,
                                        const brolly_weight_key_t* key, void* address);
void brolly_weight_index_clear(brolly_weight_index_t* index);

#endif  // BROLLY_PLAN_WEIGHT_INDEX_H_
