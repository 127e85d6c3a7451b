// Divides slabs of memory into blocks, and knows which queue may still be using each free one.
// It calls no driver and takes no lock.
#ifndef BROLLY_RUNTIME_HEAP_H_
#define BROLLY_RUNTIME_HEAP_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "src/base/list.h"

#define BROLLY_BLOCK_ALIGNMENT 256
#define BROLLY_HEAP_BINS 256

// The work of the queue in `slot`, up to `sequence`. A zeroed one is always complete.
typedef struct brolly_position_t {
  uint32_t slot;
  uint64_t sequence;
} brolly_position_t;

typedef enum brolly_block_state_t {
  BROLLY_BLOCK_FREE,
  BROLLY_BLOCK_PENDING,  // freed, and perhaps in use until `last_use`
  BROLLY_BLOCK_LIVE,
} brolly_block_state_t;

typedef struct brolly_slab_t {
  brolly_link_t link;
  char* address;
  uint64_t bytes;
  brolly_list_t blocks;  // by address
  size_t live_count;
  uint64_t live_bytes;
  bool is_unwanted;  // for the heap's owner: it goes back to the driver once it is free
} brolly_slab_t;

typedef struct brolly_block_t {
  brolly_link_t link;  // in a bin; the owner of a live block may use it
  brolly_link_t pending_link;
  brolly_link_t slab_link;
  brolly_slab_t* slab;
  char* address;
  uint64_t bytes;
  brolly_block_state_t state;
  // A live block keeps this, for the case that its allocation never runs.
  brolly_position_t last_use;
} brolly_block_t;

// Zeroed, with `completed` set, it is empty.
typedef struct brolly_heap_t {
  const uint64_t* completed;  // by slot
  uint64_t reserved_bytes;
  uint64_t live_bytes;
  uint64_t pending_bytes;
  size_t live_count;
  // One live block keeps its whole slab from the driver. This is the most that such slabs could
  // leave unused, whichever blocks are freed next.
  uint64_t strandable_bytes;
  brolly_list_t slabs;  // the one that came into use longest ago first
  brolly_list_t pending;
  brolly_list_t spare_blocks;
  uint64_t filled_bins[BROLLY_HEAP_BINS / 64];
  brolly_list_t bins[BROLLY_HEAP_BINS];
} brolly_heap_t;

typedef struct brolly_heap_request_t {
  uint64_t bytes;                  // a multiple of the alignment
  const brolly_position_t* after;  // the new owner runs after all of these
  size_t after_count;
  // Any slab up to the first size may serve. One up to the second may if strandable_bytes does not
  // rise past its maximum.
  uint64_t fitting_slab_bytes;
  uint64_t max_slab_bytes;
  uint64_t max_strandable_bytes;
} brolly_heap_request_t;

// NULL if nothing fits, or for lack of host memory.
brolly_block_t* brolly_heap_take(brolly_heap_t* heap, const brolly_heap_request_t* request);
// Allocates nothing.
void brolly_heap_give_back(brolly_heap_t* heap, brolly_block_t* block, brolly_position_t last_use);

// Turns pending blocks whose last use is complete into free ones.
void brolly_heap_reap(brolly_heap_t* heap);

// False for lack of host memory.
bool brolly_heap_add_slab(brolly_heap_t* heap, void* address, uint64_t bytes);
bool brolly_slab_is_free(const brolly_slab_t* slab);
// The first free slab whose size is in the range, ends included; NULL if there is none.
brolly_slab_t* brolly_heap_find_free_slab(const brolly_heap_t* heap, uint64_t min_bytes,
                                          uint64_t max_bytes);
// Returns the slab's address.
void* brolly_heap_remove_slab(brolly_heap_t* heap, brolly_slab_t* slab);
// Removes any slab and returns its address. At NULL, the heap holds nothing more.
void* brolly_heap_dismantle(brolly_heap_t* heap);

#endif  // BROLLY_RUNTIME_HEAP_H_
