#include "src/runtime/pool.h"

#include <inttypes.h>
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/runtime/scheduler.h"

brolly_status_t brolly_pool_block_bytes(uint64_t bytes, uint64_t* out_block_bytes) {
  if (bytes > BROLLY_MAX_ALLOCATION) {
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no device has %" PRIu64 " bytes of memory", bytes);
  }
  *out_block_bytes = brolly_round_up(bytes ? bytes : 1, BROLLY_BLOCK_ALIGNMENT);
  return NULL;
}

static void free_pool(brolly_pool_t* pool) {
  const brolly_device_t* device = pool->device;
  for (void* slab; (slab = brolly_heap_dismantle(&pool->heap));) {
    device->driver->free(device->context, pool->kind, slab);
  }
  if (pool->vendor_pool) device->driver->destroy_pool(device->context, pool->vendor_pool);
  for (brolly_link_t* link; (link = brolly_list_pop(&pool->spare_buffers));) {
    free(BROLLY_OWNER(link, brolly_object_t, link));
  }
  free(pool);
}

static void destroy_pool(brolly_object_t* object) {
  brolly_pool_t* pool = (brolly_pool_t*)object;
  brolly_device_t* device = pool->device;
  brolly_lock();
  brolly_heap_reap(&pool->heap);
  const brolly_block_t* block =
      BROLLY_OWNER(pool->heap.pending.first, brolly_block_t, pending_link);
  if (block) {
    // A free is still on the device. Its queue brings us here again when that has ended.
    brolly_queue_t* queue = device->queues[block->last_use.slot];
    pool->object.references = 1;
    pool->awaited_sequence = block->last_use.sequence;
    brolly_list_append(&queue->dying_pools, &pool->object.link);
    brolly_unlock();
    return;
  }
  brolly_list_remove(&device->pools, &pool->link);
  brolly_unlock();
  free_pool(pool);
  brolly_device_release(device);
}

static brolly_pool_t* new_pool(brolly_device_t* device, brolly_memory_kind_t kind) {
  static const brolly_class_t class = {.destroy = destroy_pool};
  brolly_pool_t* pool = brolly_object_create(&class, sizeof(*pool));
  if (!pool) return NULL;
  pool->device = device;
  pool->lifetime = &pool->object;
  pool->kind = kind;
  pool->max_bytes = UINT64_MAX;
  pool->reach_bytes = BROLLY_MAX_ALLOCATION;
  pool->release_threshold = UINT64_MAX;
  pool->heap.completed = device->completed_sequence;
  return pool;
}

brolly_status_t brolly_pool_create(brolly_device_t* device, const brolly_pool_desc_t* desc,
                                   brolly_pool_t** out_pool) {
  if (out_pool) *out_pool = NULL;
  BROLLY_BEGIN_CALL(device && desc && out_pool);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_TRY(brolly_check_memory_kind(desc->kind));
  BROLLY_TRY(brolly_check_bits("pool", desc->flags, BROLLY_POOL_ZERO_INIT | BROLLY_POOL_VENDOR));
  BROLLY_TRY(brolly_device_check(device));
  const brolly_device_info_t* info = &device->context->info;
  bool vendor = desc->flags & BROLLY_POOL_VENDOR;
  if (vendor && !(info->vendor_pool_kinds >> desc->kind & 1)) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "%s has no vendor's pool for this memory; leave out BROLLY_POOL_VENDOR",
                        info->name);
  }
  brolly_pool_t* pool = new_pool(device, desc->kind);
  if (!pool) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  pool->flags = desc->flags;
  bool capped = desc->max_bytes && desc->max_bytes <= BROLLY_MAX_ALLOCATION;
  if (capped) {
    pool->max_bytes =
        brolly_round_up(desc->max_bytes, vendor ? BROLLY_VENDOR_POOL_UNIT : BROLLY_BLOCK_ALIGNMENT);
  }
  brolly_status_t status =
      vendor ? BROLLY_CALL_WITH_ROOM(device, create_pool, capped ? pool->max_bytes : 0,
                                     &pool->vendor_pool)
             : NULL;
  if (status) {
    free_pool(pool);
    return brolly_device_watch(device, status);
  }
  brolly_device_retain(device);
  brolly_lock();
  brolly_list_append(&device->pools, &pool->link);
  brolly_unlock();
  *out_pool = pool;
  return NULL;
}

brolly_status_t brolly_default_pool_locked(brolly_device_t* device, brolly_memory_kind_t kind,
                                           brolly_pool_t** out_pool) {
  if (!device->default_pools[kind]) {
    brolly_pool_t* pool = new_pool(device, kind);
    if (!pool) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
    pool->lifetime = &device->object;
    brolly_list_append(&device->pools, &pool->link);
    device->default_pools[kind] = pool;
  }
  *out_pool = device->default_pools[kind];
  return NULL;
}

void brolly_default_pools_destroy(brolly_device_t* device) {
  for (int kind = 0; kind < BROLLY_MEMORY_KIND_COUNT; kind++) {
    if (device->default_pools[kind]) free_pool(device->default_pools[kind]);
  }
}

brolly_status_t brolly_pool_default(brolly_device_t* device, brolly_memory_kind_t kind,
                                    brolly_pool_t** out_pool) {
  if (out_pool) *out_pool = NULL;
  BROLLY_BEGIN_CALL(device && out_pool);
  BROLLY_TRY(brolly_check_memory_kind(kind));
  brolly_lock();
  brolly_status_t status = brolly_default_pool_locked(device, kind, out_pool);
  brolly_unlock();
  brolly_pool_retain(*out_pool);
  return status;
}

void brolly_pool_retain(brolly_pool_t* pool) {
  if (pool) brolly_object_retain(pool->lifetime);
}

void brolly_pool_release(brolly_pool_t* pool) {
  if (pool) brolly_object_release(pool->lifetime);
}

// CUDA counts allocated memory towards what it keeps. HIP 6.3 counts only cached memory.
static brolly_status_t trim_vendors(const brolly_pool_t* pool, uint64_t keep_bytes,
                                    uint64_t used_bytes) {
  const brolly_device_t* device = pool->device;
  uint64_t reserved;
  BROLLY_TRY(device->driver->trim_pool(device->context, pool->vendor_pool, keep_bytes));
  BROLLY_TRY(device->driver->pool_reserved(device->context, pool->vendor_pool, &reserved));
  if (reserved <= keep_bytes) return NULL;
  return device->driver->trim_pool(device->context, pool->vendor_pool,
                                   keep_bytes > used_bytes ? keep_bytes - used_bytes : 0);
}

void brolly_pool_free_slab_locked(brolly_pool_t* pool, brolly_slab_t* slab) {
  const brolly_device_t* device = pool->device;
  void* address = brolly_heap_remove_slab(&pool->heap, slab);
  brolly_unlock();
  device->driver->free(device->context, pool->kind, address);
  brolly_lock();
}

void brolly_pool_shed_locked(brolly_pool_t* pool, uint64_t keep_bytes) {
  brolly_heap_reap(&pool->heap);
  while (pool->heap.reserved_bytes > keep_bytes) {
    brolly_slab_t* slab = brolly_heap_find_free_slab(&pool->heap, 0, UINT64_MAX);
    if (!slab) break;
    brolly_pool_free_slab_locked(pool, slab);
  }
}

static brolly_status_t trim_locked(brolly_pool_t* pool, uint64_t keep_bytes) {
  if (!pool->vendor_pool) {
    brolly_pool_shed_locked(pool, keep_bytes);
    return NULL;
  }
  uint64_t used_bytes = pool->vendor_used_bytes;
  brolly_unlock();
  brolly_status_t status = trim_vendors(pool, keep_bytes, used_bytes);
  brolly_lock();
  return status;
}

brolly_status_t brolly_pool_trim(brolly_pool_t* pool, uint64_t keep_bytes) {
  BROLLY_BEGIN_CALL(pool);
  brolly_lock();
  brolly_poll_locked();
  brolly_status_t status = trim_locked(pool, keep_bytes);
  brolly_unlock();
  return brolly_device_watch(pool->device, status);
}

void brolly_pools_trim(brolly_device_t* device, bool wholly) {
  brolly_lock();
  if (wholly) brolly_poll_locked();
  // A reference keeps our place in the list while the lock is let go.
  brolly_object_t* held = NULL;
  for (brolly_link_t* link = device->pools.first; link; link = link->next) {
    brolly_pool_t* pool = BROLLY_OWNER(link, brolly_pool_t, link);
    uint64_t keep_bytes = wholly ? 0 : pool->release_threshold;
    if (keep_bytes == UINT64_MAX || !brolly_object_try_retain(pool->lifetime)) continue;
    brolly_object_release_locked(held);
    held = pool->lifetime;
    brolly_status_free(trim_locked(pool, keep_bytes));
  }
  brolly_object_release_locked(held);
  brolly_unlock();
}

brolly_status_t brolly_pool_set_release_threshold(brolly_pool_t* pool, uint64_t bytes) {
  BROLLY_BEGIN_CALL(pool);
  brolly_lock();
  pool->release_threshold = bytes;
  pool->has_threshold = true;
  brolly_unlock();
  return NULL;
}

void brolly_pool_note_peaks_locked(brolly_pool_t* pool) {
  if (brolly_pool_used_locked(pool) >
      (uint64_t)brolly_min(pool->peak_used_bytes, pool->demand_bytes)) {
    brolly_heap_reap(&pool->heap);
  }
  uint64_t used = brolly_pool_used_locked(pool);
  pool->demand_bytes = brolly_max(pool->demand_bytes, used);
  pool->peak_used_bytes = brolly_max(pool->peak_used_bytes, used);
  pool->peak_reserved_bytes = brolly_max(pool->peak_reserved_bytes, pool->heap.reserved_bytes);
}

brolly_status_t brolly_pool_statistics(brolly_pool_t* pool,
                                       brolly_pool_statistics_t* out_statistics) {
  BROLLY_BEGIN_CALL(pool && out_statistics);
  BROLLY_TRY(brolly_check_struct(out_statistics, sizeof(*out_statistics), false));
  const brolly_device_t* device = pool->device;
  uint64_t vendor_reserved = 0;
  if (pool->vendor_pool) {
    BROLLY_TRY(device->driver->pool_reserved(device->context, pool->vendor_pool, &vendor_reserved));
  }
  brolly_lock();
  if (pool->heap.pending.first) brolly_poll_locked();
  brolly_heap_reap(&pool->heap);
  // The vendor's figure was read a moment earlier than ours.
  uint64_t reserved =
      brolly_max(pool->heap.reserved_bytes + vendor_reserved, brolly_pool_used_locked(pool));
  pool->peak_reserved_bytes =
      brolly_max(pool->peak_reserved_bytes, brolly_max(reserved, pool->peak_used_bytes));
  *out_statistics = (brolly_pool_statistics_t){
      .size = sizeof(*out_statistics),
      .used_bytes = brolly_pool_used_locked(pool),
      .awaiting_free_bytes = pool->heap.pending_bytes,
      .reserved_bytes = reserved,
      .peak_used_bytes = pool->peak_used_bytes,
      .peak_reserved_bytes = pool->peak_reserved_bytes,
      .max_bytes = pool->max_bytes,
      .release_threshold = pool->release_threshold,
  };
  brolly_unlock();
  return NULL;
}

brolly_status_t brolly_pool_reset_peaks(brolly_pool_t* pool) {
  BROLLY_BEGIN_CALL(pool);
  brolly_lock();
  pool->peak_used_bytes = pool->peak_reserved_bytes = 0;
  brolly_pool_note_peaks_locked(pool);
  brolly_unlock();
  return NULL;
}

brolly_status_t brolly_pool_cap_error(const brolly_pool_t* pool, uint64_t bytes) {
  return brolly_error(BROLLY_OUT_OF_MEMORY,
                      "%" PRIu64 " more bytes would take the pool past its cap of %" PRIu64, bytes,
                      pool->max_bytes);
}
