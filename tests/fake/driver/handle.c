// A handle holds a slot's index and generation. It is no address, so the product cannot look
// inside.
#include <stdlib.h>

#include "tests/fake/driver/state.h"

#define INDEX_BITS 22

typedef struct slot_t {
  void* object;
  kind_t kind;
  uint32_t generation;
  uint32_t next_free;
} slot_t;

// Slot 0 stays unused, to end the free list.
static slot_t slots[1 << INDEX_BITS];
static uint32_t used_slots = 1;
static uint32_t first_free;

static void count(kind_t kind, int change) {
  if (kind == STREAM) driver.usage.streams += change;
  if (kind == EVENT) driver.usage.events += change;
  if (kind == MODULE) driver.usage.modules += change;
  if (kind == GRAPH || kind == GRAPH_EXEC) driver.usage.graphs += change;
  if (kind == EXTERNAL_MEMORY || kind == FENCE) driver.usage.imports += change;
  if (kind == POOL) driver.usage.pools += change;
}

void* create_handle(kind_t kind, void* object) {
  uint32_t index = first_free ? first_free : used_slots++;
  if (index == COUNT_OF(slots)) misuse("%u handles are open", index);
  slot_t* slot = &slots[index];
  first_free = slot->next_free;
  *slot = (slot_t){.object = object, .kind = kind, .generation = slot->generation + 1};
  count(kind, 1);
  return (void*)((uintptr_t)slot->generation << INDEX_BITS | index);
}

static slot_t* slot_of(kind_t kind, const void* handle) {
  static const char* const names[] = {
      "",           "stream",           "event", "module",          "function",          "graph",
      "graph node", "executable graph", "pool",  "external memory", "external semaphore"};
  slot_t* slot = &slots[(uintptr_t)handle % COUNT_OF(slots)];
  if (slot->kind != kind || slot->generation != (uintptr_t)handle >> INDEX_BITS) {
    misuse("%p is no live %s", handle, names[kind]);
  }
  return slot;
}

void* object_of(kind_t kind, const void* handle) {
  return slot_of(kind, handle)->object;
}

void* destroy_handle(kind_t kind, const void* handle) {
  slot_t* slot = slot_of(kind, handle);
  void* object = slot->object;
  *slot = (slot_t){.generation = slot->generation, .next_free = first_free};
  first_free = (uint32_t)(slot - slots);
  count(kind, -1);
  return object;
}
