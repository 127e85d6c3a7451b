// The arena is inaccessible until a kernel or a copy reaches a granule, and again once the driver
// call returns. A granule is poisoned when first reached, so large allocations cost nothing.
#include "tests/fake/driver/memory.h"

#include <search.h>
#include <stdlib.h>

#include "tests/fake/driver/stream.h"

#define GRANULES (FAKE_ARENA_BYTES / FAKE_GRANULE_BYTES)

static bool reach(uintptr_t address, size_t size);

static uint32_t open_bytes[GRANULES];
fake_arena_t arena = {.open_bytes = open_bytes, .reach = reach};

static allocation_t* owners[GRANULES];
static bool poisoned[GRANULES];
static uint32_t opened[GRANULES];
static size_t opened_count;
static size_t next_granule;
static int selected_device;
static uint64_t used_bytes[FAKE_MAX_DEVICES];
static void* host_allocations;

static size_t granules_in(size_t size) {
  return (size + FAKE_GRANULE_BYTES - 1) / FAKE_GRANULE_BYTES;
}

static void* granule_pointer(size_t granule) {
  return (void*)(arena.base + granule * FAKE_GRANULE_BYTES);
}

static void* require_pages(void* pages, size_t size) {
  if (!pages) misuse("cannot reserve %zu bytes of address space", size);
  return pages;
}

// Rounds up to whole words, for which both kinds of allocation have room.
static void poison(void* memory, size_t size) {
  const uint64_t word = (FAKE_POISON_BYTE(0) | FAKE_POISON_BYTE(1) << 8) * 0x0001000100010001u;
  for (size_t i = 0; i * sizeof word < size; ++i) ((uint64_t*)memory)[i] = word;
}

// Ranges that overlap are equal.
static int compare_ranges(const void* left, const void* right) {
  const allocation_t* a = left;
  const allocation_t* b = right;
  return (a->address >= b->address + b->size) - (b->address >= a->address + a->size);
}

allocation_t* find_allocation(uintptr_t address) {
  if (!arena.base || address - arena.base >= FAKE_ARENA_BYTES) {
    allocation_t key = {.address = address, .size = 1};
    allocation_t** found = (allocation_t**)tfind(&key, &host_allocations, compare_ranges);
    return found ? *found : NULL;
  }
  allocation_t* owner = owners[(address - arena.base) / FAKE_GRANULE_BYTES];
  return owner && address - owner->address < owner->size ? owner : NULL;
}

static void open_granule(size_t granule, const allocation_t* owner) {
  if (open_bytes[granule]) return;
  void* memory = granule_pointer(granule);
  size_t left = owner->address + owner->size - (uintptr_t)memory;
  size_t size = left < FAKE_GRANULE_BYTES ? left : FAKE_GRANULE_BYTES;
  if (!fake_protect_pages(memory, size, true)) misuse("cannot open device memory");
  // A survey computes nothing, and zeros are valid as indices and lengths.
  if (!poisoned[granule] && !getenv("FAKE_GPU_SURVEY")) poison(memory, size);
  poisoned[granule] = true;
  open_bytes[granule] = (uint32_t)size;
  opened[opened_count++] = (uint32_t)granule;
}

static bool reach(uintptr_t address, size_t size) {
  const allocation_t* owner = find_allocation(address);
  if (!owner || !owner->usable || size > owner->address + owner->size - address) return false;
  if (owner->place != ON_DEVICE) return true;
  if (owner->device != selected_device) return false;
  size_t offset = address - arena.base;
  for (size_t i = offset / FAKE_GRANULE_BYTES; i < granules_in(offset + size); ++i) {
    open_granule(i, owner);
  }
  return true;
}

void close_device_memory(void) {
  if (!opened_count) return;
  size_t first = GRANULES;
  size_t last = 0;
  for (size_t i = 0; i < opened_count; ++i) {
    open_bytes[opened[i]] = 0;
    if (opened[i] < first) first = opened[i];
    if (opened[i] > last) last = opened[i];
  }
  opened_count = 0;
  fake_protect_pages(granule_pointer(first), (last + 1 - first) * FAKE_GRANULE_BYTES, false);
}

void select_device_memory(int device) {
  if (device != selected_device) close_device_memory();
  selected_device = device;
}

uint64_t free_device_bytes(int device) {
  return used_bytes[device] < driver.memory_bytes ? driver.memory_bytes - used_bytes[device] : 0;
}

void charge_device(int device, int64_t bytes) {
  used_bytes[device] += (uint64_t)bytes;
  driver.usage.device_bytes += bytes;
}

bool has_room_for_object(void) {
  return free_device_bytes(current_device) >= 1 << 20;
}

// Goes round the arena, so that a stale pointer stays invalid for long. Returns GRANULES if full.
static size_t find_free_granules(size_t count) {
  size_t run = 0;
  for (size_t tried = 0; tried < 2 * GRANULES; ++tried) {
    size_t granule = next_granule++ % GRANULES;
    run = owners[granule] || granule == 0 ? 0 : run + 1;
    // A spare granule keeps an overrun out of the next allocation.
    if (run > count) return granule - count;
  }
  return GRANULES;
}

static allocation_t* add_allocation(void* pointer, size_t size, place_t place) {
  allocation_t* allocation = allocate(sizeof *allocation);
  *allocation = (allocation_t){(uintptr_t)pointer, size, place, current_device, .usable = true};
  ++driver.usage.allocations;
  if (place != ON_DEVICE) {
    driver.usage.pinned_bytes += (int64_t)size;
    tsearch(allocation, &host_allocations, compare_ranges);
  }
  return allocation;
}

result_t allocate_device_memory(void** out_pointer, size_t size) {
  if (!size) return refuse(INVALID_VALUE, "the size is zero");
  if (size > free_device_bytes(current_device) || size > FAKE_ARENA_BYTES) return OUT_OF_MEMORY;
  if (!arena.base) {
    size_t chain_bytes = FAKE_ARENA_BYTES / FAKE_LINE_BYTES * sizeof *arena.chains;
    arena.base = (uintptr_t)require_pages(fake_reserve_arena(FAKE_ARENA_BYTES), FAKE_ARENA_BYTES);
    arena.chains = require_pages(fake_allocate_pages(chain_bytes), chain_bytes);
  }
  size_t first = find_free_granules(granules_in(size));
  if (first == GRANULES || !fake_place_pages(granule_pointer(first), size)) return OUT_OF_MEMORY;
  *out_pointer = granule_pointer(first);
  allocation_t* allocation = add_allocation(*out_pointer, size, ON_DEVICE);
  for (size_t i = 0; i < granules_in(size); ++i) owners[first + i] = allocation;
  charge_device(current_device, (int64_t)size);
  return SUCCESS;
}

result_t map_file_on_device(void** out_pointer, intptr_t file, uint32_t offset, size_t size,
                            int* mappings) {
  result_t result = allocate_device_memory(out_pointer, size);
  if (result) return result;
  if (!fake_place_shared_pages(*out_pointer, size, file, offset)) {
    misuse("the imported file cannot be mapped");
  }
  size_t first = ((uintptr_t)*out_pointer - arena.base) / FAKE_GRANULE_BYTES;
  for (size_t i = 0; i < granules_in(size); ++i) poisoned[first + i] = true;
  owners[first]->mappings = mappings;
  ++*mappings;
  return SUCCESS;
}

// Only the start of a large allocation is poisoned, since most of a staging ring is never used.
result_t allocate_pinned_memory(void** out_pointer, size_t size) {
  if (!size) return refuse(INVALID_VALUE, "the size is zero");
  if (size > FAKE_ARENA_BYTES) return OUT_OF_MEMORY;
  *out_pointer = require_pages(fake_allocate_pages(size), size);
  poison(*out_pointer, size < FAKE_GRANULE_BYTES ? size : FAKE_GRANULE_BYTES);
  add_allocation(*out_pointer, size, PINNED);
  return SUCCESS;
}

void release_allocation(allocation_t* allocation) {
  void* pointer = (void*)allocation->address;
  size_t size = allocation->size;
  if (!allocation->usable) misuse("%p is freed ahead of its allocation in stream order", pointer);
  if (allocation->pool) leave_pool(allocation);
  if (allocation->mappings) --*allocation->mappings;
  if (allocation->place == ON_DEVICE) {
    close_device_memory();
    size_t first = (allocation->address - arena.base) / FAKE_GRANULE_BYTES;
    bool touched = false;
    for (size_t i = first; i < first + granules_in(size); ++i) {
      touched |= poisoned[i];
      owners[i] = NULL;
      poisoned[i] = false;
    }
    if (!fake_remove_pages(pointer, size, touched)) misuse("cannot release device memory");
    charge_device(allocation->device, -(int64_t)size);
  } else {
    tdelete(allocation, &host_allocations, compare_ranges);
    fake_free_pages(pointer, size);
    driver.usage.pinned_bytes -= (int64_t)size;
  }
  --driver.usage.allocations;
  free(allocation);
}

allocation_t* allocation_to_free(void* pointer, place_t place) {
  allocation_t* allocation = find_allocation((uintptr_t)pointer);
  if (!allocation || allocation->address != (uintptr_t)pointer || allocation->place != place ||
      allocation->free_is_pending) {
    misuse("%p is no live allocation of this kind", pointer);
  }
  return allocation;
}

result_t free_memory(void* pointer, place_t place) {
  if (driver.behaviour.synchronising_frees) synchronise_device(current_device);
  release_allocation(allocation_to_free(pointer, place));
  return SUCCESS;
}
