#include "src/runtime/heap.h"

#include <stdlib.h>

// How many blocks of one bin the quick search looks at.
#define CANDIDATES_PER_BIN 8

// Four bins for each power of two.
static unsigned bin_of(uint64_t bytes) {
  unsigned power = 63 - __builtin_clzll(bytes);
  return power * 4 + (bytes >> (power - 2) & 3);
}

static brolly_block_t* neighbour(brolly_link_t* link) {
  return BROLLY_OWNER(link, brolly_block_t, slab_link);
}

static bool is_complete(const brolly_heap_t* heap, brolly_position_t position) {
  return heap->completed[position.slot] >= position.sequence;
}

static void shelve(brolly_heap_t* heap, brolly_block_t* block) {
  unsigned bin = bin_of(block->bytes);
  brolly_list_insert(&heap->bins[bin], NULL, &block->link);
  heap->filled_bins[bin / 64] |= 1ULL << bin % 64;
  if (block->state != BROLLY_BLOCK_PENDING) return;
  brolly_list_append(&heap->pending, &block->pending_link);
  heap->pending_bytes += block->bytes;
}

static void unshelve(brolly_heap_t* heap, brolly_block_t* block) {
  unsigned bin = bin_of(block->bytes);
  brolly_list_remove(&heap->bins[bin], &block->link);
  if (!heap->bins[bin].first) heap->filled_bins[bin / 64] &= ~(1ULL << bin % 64);
  if (block->state != BROLLY_BLOCK_PENDING) return;
  brolly_list_remove(&heap->pending, &block->pending_link);
  heap->pending_bytes -= block->bytes;
}

static brolly_block_t* new_record(brolly_heap_t* heap) {
  brolly_link_t* spare = brolly_list_pop(&heap->spare_blocks);
  return spare ? BROLLY_OWNER(spare, brolly_block_t, link) : malloc(sizeof(brolly_block_t));
}

// The blocks are neighbours, and neither is shelved.
static void absorb(brolly_heap_t* heap, brolly_block_t* lower, brolly_block_t* upper) {
  lower->bytes += upper->bytes;
  brolly_list_remove(&lower->slab->blocks, &upper->slab_link);
  brolly_list_insert(&heap->spare_blocks, NULL, &upper->link);
}

static void make_free(brolly_heap_t* heap, brolly_block_t* block) {
  brolly_block_t* previous = neighbour(block->slab_link.previous);
  brolly_block_t* next = neighbour(block->slab_link.next);
  if (next && next->state == BROLLY_BLOCK_FREE) {
    unshelve(heap, next);
    absorb(heap, block, next);
  }
  if (previous && previous->state == BROLLY_BLOCK_FREE) {
    unshelve(heap, previous);
    absorb(heap, previous, block);
    block = previous;
  }
  block->state = BROLLY_BLOCK_FREE;
  block->last_use = (brolly_position_t){0};
  shelve(heap, block);
}

static uint64_t strandable(const brolly_slab_t* slab, size_t live_count, uint64_t live_bytes) {
  if (live_count == 0) return 0;
  return live_count == 1 ? slab->bytes - live_bytes : slab->bytes;
}

static void set_live(brolly_heap_t* heap, brolly_slab_t* slab, size_t count, uint64_t bytes) {
  heap->strandable_bytes +=
      strandable(slab, count, bytes) - strandable(slab, slab->live_count, slab->live_bytes);
  heap->live_count += count - slab->live_count;
  heap->live_bytes += bytes - slab->live_bytes;
  slab->live_count = count;
  slab->live_bytes = bytes;
}

void brolly_heap_give_back(brolly_heap_t* heap, brolly_block_t* block, brolly_position_t last_use) {
  brolly_slab_t* slab = block->slab;
  set_live(heap, slab, slab->live_count - 1, slab->live_bytes - block->bytes);
  if (is_complete(heap, last_use)) {
    make_free(heap, block);
    return;
  }
  block->state = BROLLY_BLOCK_PENDING;
  block->last_use = last_use;
  shelve(heap, block);
}

void brolly_heap_reap(brolly_heap_t* heap) {
  for (brolly_link_t *link = heap->pending.first, *next; link; link = next) {
    next = link->next;
    brolly_block_t* block = BROLLY_OWNER(link, brolly_block_t, pending_link);
    if (!is_complete(heap, block->last_use)) continue;
    unshelve(heap, block);
    make_free(heap, block);
  }
}

static bool is_usable(const brolly_heap_t* heap, const brolly_block_t* block,
                      const brolly_heap_request_t* request) {
  if (block->state == BROLLY_BLOCK_LIVE) return false;
  for (size_t i = 0; i < request->after_count; i++) {
    brolly_position_t after = request->after[i];
    if (after.slot == block->last_use.slot && after.sequence >= block->last_use.sequence)
      return true;
  }
  return is_complete(heap, block->last_use);
}

static bool may_serve(const brolly_heap_t* heap, const brolly_slab_t* slab,
                      const brolly_heap_request_t* request) {
  if (slab->bytes - slab->live_bytes < request->bytes) return false;
  if (slab->bytes <= request->fitting_slab_bytes) return true;
  if (slab->bytes > request->max_slab_bytes) return false;
  uint64_t rise = strandable(slab, slab->live_count + 1, slab->live_bytes + request->bytes) -
                  strandable(slab, slab->live_count, slab->live_bytes);
  return rise == 0 || heap->strandable_bytes + rise <= request->max_strandable_bytes;
}

static brolly_block_t* search_bins(const brolly_heap_t* heap,
                                   const brolly_heap_request_t* request) {
  unsigned first = bin_of(request->bytes);
  for (unsigned word = first / 64; word < BROLLY_HEAP_BINS / 64; word++) {
    uint64_t bins = heap->filled_bins[word] & (word == first / 64 ? ~0ULL << first % 64 : ~0ULL);
    for (; bins; bins &= bins - 1) {
      brolly_link_t* link = heap->bins[word * 64 + __builtin_ctzll(bins)].first;
      for (int tried = 0; link && tried < CANDIDATES_PER_BIN; tried++, link = link->next) {
        brolly_block_t* block = BROLLY_OWNER(link, brolly_block_t, link);
        if (block->bytes >= request->bytes && is_usable(heap, block, request) &&
            may_serve(heap, block->slab, request)) {
          return block;
        }
      }
    }
  }
  return NULL;
}

// Finds the first of enough usable neighbours. A block remembers one queue, so no run spans two.
static brolly_block_t* search_slab(const brolly_heap_t* heap, const brolly_slab_t* slab,
                                   const brolly_heap_request_t* request) {
  brolly_block_t* start = NULL;
  const brolly_block_t* pending = NULL;
  for (brolly_block_t* block = neighbour(slab->blocks.first); block;
       block = neighbour(block->slab_link.next)) {
    bool usable = is_usable(heap, block, request);
    bool is_pending = block->state == BROLLY_BLOCK_PENDING;
    if (!usable || (is_pending && pending && pending->last_use.slot != block->last_use.slot)) {
      start = NULL;
      pending = NULL;
    }
    if (!usable) continue;
    if (!start) start = block;
    if (is_pending) pending = block;
    if ((uint64_t)(block->address - start->address) + block->bytes >= request->bytes) return start;
  }
  return NULL;
}

// Makes a live block from `block` and as many of those after it as are needed.
static brolly_block_t* carve(brolly_heap_t* heap, brolly_block_t* block, uint64_t bytes) {
  brolly_block_t* rest = block->bytes == bytes ? NULL : new_record(heap);
  if (block->bytes != bytes && !rest) return NULL;
  unshelve(heap, block);
  if (rest) *rest = *block;
  while (rest && block->bytes < bytes) {
    brolly_block_t* next = neighbour(block->slab_link.next);
    unshelve(heap, next);
    *rest = *next;
    if (next->last_use.sequence > block->last_use.sequence) block->last_use = next->last_use;
    absorb(heap, block, next);
  }
  if (rest && block->bytes > bytes) {
    rest->address = block->address + bytes;
    rest->bytes = block->bytes - bytes;
    brolly_list_insert(&block->slab->blocks, &block->slab_link, &rest->slab_link);
    shelve(heap, rest);
  } else if (rest) {
    brolly_list_insert(&heap->spare_blocks, NULL, &rest->link);
  }
  block->bytes = bytes;
  block->state = BROLLY_BLOCK_LIVE;
  brolly_slab_t* slab = block->slab;
  if (slab->live_count == 0) {
    brolly_list_remove(&heap->slabs, &slab->link);
    brolly_list_append(&heap->slabs, &slab->link);
  }
  set_live(heap, slab, slab->live_count + 1, slab->live_bytes + bytes);
  return block;
}

brolly_block_t* brolly_heap_take(brolly_heap_t* heap, const brolly_heap_request_t* request) {
  brolly_block_t* block = search_bins(heap, request);
  if (!block) {
    brolly_heap_reap(heap);
    block = search_bins(heap, request);
  }
  for (brolly_link_t* link = heap->slabs.first; link && !block; link = link->next) {
    const brolly_slab_t* slab = BROLLY_OWNER(link, brolly_slab_t, link);
    if (may_serve(heap, slab, request)) block = search_slab(heap, slab, request);
  }
  return block ? carve(heap, block, request->bytes) : NULL;
}

bool brolly_heap_add_slab(brolly_heap_t* heap, void* address, uint64_t bytes) {
  brolly_slab_t* slab = malloc(sizeof(*slab));
  brolly_block_t* block = slab ? new_record(heap) : NULL;
  if (!block) {
    free(slab);
    return false;
  }
  *slab = (brolly_slab_t){.address = address, .bytes = bytes};
  *block = (brolly_block_t){.slab = slab, .address = address, .bytes = bytes};
  brolly_list_append(&heap->slabs, &slab->link);
  brolly_list_append(&slab->blocks, &block->slab_link);
  heap->reserved_bytes += bytes;
  shelve(heap, block);
  return true;
}

void* brolly_heap_remove_slab(brolly_heap_t* heap, brolly_slab_t* slab) {
  for (brolly_block_t* block; (block = neighbour(brolly_list_pop(&slab->blocks)));) {
    if (block->state != BROLLY_BLOCK_LIVE) unshelve(heap, block);
    free(block);
  }
  void* address = slab->address;
  heap->reserved_bytes -= slab->bytes;
  brolly_list_remove(&heap->slabs, &slab->link);
  free(slab);
  return address;
}

bool brolly_slab_is_free(const brolly_slab_t* slab) {
  const brolly_block_t* block = neighbour(slab->blocks.first);
  return block->state == BROLLY_BLOCK_FREE && block->bytes == slab->bytes;
}

brolly_slab_t* brolly_heap_find_free_slab(const brolly_heap_t* heap, uint64_t min_bytes,
                                          uint64_t max_bytes) {
  for (brolly_link_t* link = heap->slabs.first; link; link = link->next) {
    brolly_slab_t* slab = BROLLY_OWNER(link, brolly_slab_t, link);
    if (slab->bytes >= min_bytes && slab->bytes <= max_bytes && brolly_slab_is_free(slab)) {
      return slab;
    }
  }
  return NULL;
}

void* brolly_heap_dismantle(brolly_heap_t* heap) {
  for (brolly_link_t* link; (link = brolly_list_pop(&heap->spare_blocks));) {
    free(BROLLY_OWNER(link, brolly_block_t, link));
  }
  brolly_slab_t* slab = BROLLY_OWNER(heap->slabs.first, brolly_slab_t, link);
  return slab ? brolly_heap_remove_slab(heap, slab) : NULL;
}
