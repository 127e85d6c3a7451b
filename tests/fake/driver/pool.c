// The vendors' stream-ordered allocators. Addresses are not reused, so that use outside an
// allocation's life in stream order always faults; only the count of reserved bytes recycles.
#include <stdlib.h>

#include "tests/fake/driver/entry.h"
#include "tests/fake/driver/stream.h"

typedef struct pool_t {
  int device;
  bool destroyed;
  uint64_t max_bytes;
  uint64_t release_threshold;
  uint64_t used_bytes;
  uint64_t reserved_bytes;
  // CUDA releases freed memory only after a synchronisation. These were freed since the one
  // numbered.
  uint64_t unseen_bytes;
  uint64_t unseen_since;
} pool_t;

static result_t create_pool(void** out_pool, const brolly_gpu_pool_properties_t* properties) {
  if (driver.behaviour.no_pools) return refuse(NOT_SUPPORTED, "the device has no pools");
  if (properties->allocation_type != BROLLY_GPU_ALLOCATION_PINNED ||
      properties->location_type != BROLLY_GPU_LOCATION_DEVICE || properties->location_id < 0 ||
      properties->location_id >= driver.device_count) {
    return refuse(INVALID_VALUE, "a pool is of pinned memory on a device");
  }
  pool_t pool = {.device = properties->location_id, .max_bytes = properties->max_bytes};
  *out_pool = create_handle(POOL, duplicate(&pool, sizeof pool));
  return SUCCESS;
}

static result_t destroy_pool(void* handle) {
  pool_t* pool = destroy_handle(POOL, handle);
  pool->destroyed = true;
  if (!pool->used_bytes) free(pool);
  return SUCCESS;
}

static uint64_t unseen_bytes(const pool_t* pool) {
  return pool->unseen_since == driver.synchronisations ? NAMED(pool->unseen_bytes, 0) : 0;
}

static result_t trim(pool_t* pool, uint64_t keep_bytes) {
  uint64_t held_bytes = pool->used_bytes + unseen_bytes(pool);
  if (keep_bytes < held_bytes) keep_bytes = held_bytes;
  if (keep_bytes < pool->reserved_bytes) pool->reserved_bytes = keep_bytes;
  return SUCCESS;
}

void leave_pool(const allocation_t* allocation) {
  pool_t* pool = allocation->pool;
  pool->used_bytes -= allocation->size;
  trim(pool, pool->release_threshold);
  pool->unseen_bytes = unseen_bytes(pool) + allocation->size;
  pool->unseen_since = driver.synchronisations;
  if (pool->destroyed && !pool->used_bytes) free(pool);
}

static result_t get_pool_attribute(const pool_t* pool, int attribute, uint64_t* out_value) {
  if (attribute != BROLLY_GPU_POOL_RESERVED) misuse("attribute %d is not modelled", attribute);
  *out_value = pool->reserved_bytes;
  return SUCCESS;
}

static result_t set_pool_attribute(pool_t* pool, int attribute, const void* value) {
  if (attribute == BROLLY_GPU_POOL_RELEASE_THRESHOLD) {
    pool->release_threshold = *(const uint64_t*)value;
  } else if (attribute != BROLLY_GPU_POOL_INTERNAL_DEPENDENCIES) {
    misuse("attribute %d is not modelled", attribute);
  }
  return SUCCESS;
}

static void make_usable(allocation_t* allocation) {
  allocation->usable = true;
}

static result_t allocate_in_order(void** out_pointer, size_t size, pool_t* pool, void* stream) {
  if (pool->device != current_device) misuse("the pool is not of the current device");
  if (pool->max_bytes && size > pool->max_bytes - pool->used_bytes) return OUT_OF_MEMORY;
  result_t result = allocate_device_memory(out_pointer, size);
  if (result) return result;
  allocation_t* allocation = find_allocation((uintptr_t)*out_pointer);
  allocation->pool = pool;
  allocation->usable = false;
  pool->used_bytes += size;
  if (pool->reserved_bytes < pool->used_bytes) pool->reserved_bytes = pool->used_bytes;
  enqueue_action(stream, make_usable, allocation);
  return SUCCESS;
}

static result_t free_in_order(void* pointer, void* stream) {
  allocation_t* allocation = allocation_to_free(pointer, ON_DEVICE);
  if (!allocation->pool) misuse("%p is not from a pool", pointer);
  allocation->free_is_pending = true;
  enqueue_action(stream, release_allocation, allocation);
  return SUCCESS;
}

// clang-format off
SHARED_ENTRY(cuMemPoolCreate, hipMemPoolCreate,
             (void** pool, const brolly_gpu_pool_properties_t* properties),
             0, create_pool(pool, properties))
SHARED_ENTRY(cuMemPoolDestroy, hipMemPoolDestroy, (void* pool), RELEASES, destroy_pool(pool))
SHARED_ENTRY(cuMemPoolGetAttribute, hipMemPoolGetAttribute, (void* pool, int attribute, void* value),
             0, get_pool_attribute(object_of(POOL, pool), attribute, value))
SHARED_ENTRY(cuMemPoolSetAttribute, hipMemPoolSetAttribute, (void* pool, int attribute, void* value),
             0, set_pool_attribute(object_of(POOL, pool), attribute, value))
SHARED_ENTRY(cuMemPoolTrimTo, hipMemPoolTrimTo, (void* pool, size_t keep_bytes),
             0, trim(object_of(POOL, pool), keep_bytes))
SHARED_ENTRY(cuMemAllocFromPoolAsync, hipMallocFromPoolAsync,
             (void** memory, size_t size, void* pool, void* stream),
             NEEDS_CONTEXT, allocate_in_order(memory, size, object_of(POOL, pool), stream))
SHARED_ENTRY(cuMemFreeAsync, hipFreeAsync, (void* memory, void* stream),
             NEEDS_CONTEXT | RELEASES, free_in_order(memory, stream))
// clang-format on
