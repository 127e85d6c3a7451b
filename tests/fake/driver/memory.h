// Device memory, which the host can touch only inside a driver call, and pinned host memory.
#ifndef BROLLY_TESTS_FAKE_DRIVER_MEMORY_H_
#define BROLLY_TESTS_FAKE_DRIVER_MEMORY_H_

#include "tests/fake/device/executor.h"
#include "tests/fake/driver/state.h"

typedef enum place_t { PAGEABLE, PINNED, ON_DEVICE } place_t;

typedef struct allocation_t {
  uintptr_t address;
  size_t size;
  place_t place;
  int device;
  // A pool's allocation is usable only between its two operations in stream order.
  struct pool_t* pool;
  bool usable;
  bool free_is_pending;
  int* mappings;  // of the import that this maps, if any
} allocation_t;

extern fake_arena_t arena;

// NULL for pageable memory.
allocation_t* find_allocation(uintptr_t address);
uint64_t free_device_bytes(int device);
// Counts memory as used, or with a negative amount as free again.
void charge_device(int device, int64_t bytes);
// A real driver takes some of the current device's memory for a stream, a module or a graph.
bool has_room_for_object(void);

result_t allocate_device_memory(void** out_pointer, size_t size);
result_t allocate_pinned_memory(void** out_pointer, size_t size);
// `mappings` counts the allocation while it lives.
result_t map_file_on_device(void** out_pointer, intptr_t file, uint32_t offset, size_t size,
                            int* mappings);
result_t free_memory(void* pointer, place_t place);
// Aborts unless `pointer` is what an allocation in that place returned.
allocation_t* allocation_to_free(void* pointer, place_t place);
void release_allocation(allocation_t* allocation);
// Defined with the pools.
void leave_pool(const allocation_t* allocation);

// Whose work arena.reach serves from now on.
void select_device_memory(int device);
void close_device_memory(void);

#endif  // BROLLY_TESTS_FAKE_DRIVER_MEMORY_H_
