#include "src/runtime/loans.h"

#include "src/runtime/direct.h"
#include "src/runtime/pool.h"

brolly_device_t* brolly_pool_device(const brolly_pool_t* pool) {
  return pool->device;
}

static brolly_list_t* bucket_of(brolly_pool_t* pool, const void* address) {
  uint64_t hash = (uintptr_t)address * 0x9e3779b97f4a7c15U;
  return &pool->loans[(hash >> 40) % BROLLY_LOAN_BUCKETS];
}

static brolly_block_t* find_loan_locked(brolly_pool_t* pool, const void* memory) {
  for (brolly_link_t* link = bucket_of(pool, memory)->first; link; link = link->next) {
    brolly_block_t* block = BROLLY_OWNER(link, brolly_block_t, link);
    if (block->address == memory) return block;
  }
  return NULL;
}

static brolly_status_t lend_locked(brolly_pool_t* pool, size_t bytes, void** out_memory) {
  uint64_t block_bytes;
  brolly_block_t* block;
  BROLLY_TRY(brolly_pool_block_bytes(bytes, &block_bytes));
  BROLLY_TRY(brolly_pool_take_locked(pool, block_bytes, NULL, 0, &block));
  brolly_list_insert(bucket_of(pool, block->address), NULL, &block->link);
  *out_memory = block->address;
  return NULL;
}

static void take_back_locked(brolly_pool_t* pool, const void* memory) {
  brolly_block_t* block = pool ? find_loan_locked(pool, memory) : NULL;
  if (!block) return;
  brolly_slab_t* slab = block->slab;
  brolly_list_remove(bucket_of(pool, memory), &block->link);
  brolly_heap_give_back(&pool->heap, block, (brolly_position_t){0});
  if (slab->is_unwanted && brolly_slab_is_free(slab) &&
      pool->heap.reserved_bytes > brolly_pool_floor_locked(pool)) {
    brolly_pool_free_slab_locked(pool, slab);
  }
}

brolly_status_t brolly_pool_lend(brolly_pool_t* pool, size_t bytes, void** out_memory) {
  *out_memory = NULL;
  BROLLY_BEGIN_CALL(pool);
  brolly_lock();
  brolly_status_t status = lend_locked(pool, bytes, out_memory);
  brolly_unlock();
  return status;
}

void brolly_pool_take_back(brolly_pool_t* pool, void* memory) {
  if (brolly_process_forked()) return;
  brolly_lock();
  take_back_locked(pool, memory);
  brolly_unlock();
}

brolly_status_t brolly_direct_pool_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                            size_t bytes, void** out_memory) {
  *out_memory = NULL;
  BROLLY_BEGIN_CALL(device);
  brolly_pool_t* pool;
  brolly_lock();
  brolly_status_t status = brolly_default_pool_locked(device, kind, &pool);
  if (!status) status = lend_locked(pool, bytes, out_memory);
  brolly_unlock();
  return status;
}

void brolly_direct_pool_free(brolly_device_t* device, brolly_memory_kind_t kind, void* memory) {
  if (!memory || brolly_process_forked()) return;
  brolly_lock();
  take_back_locked(device->default_pools[kind], memory);
  brolly_unlock();
}

uint64_t brolly_pool_loan_bytes(brolly_pool_t* pool, const void* memory) {
  if (brolly_process_forked()) return 0;
  brolly_lock();
  const brolly_block_t* block = find_loan_locked(pool, memory);
  uint64_t bytes = block ? block->bytes : 0;
  brolly_unlock();
  return bytes;
}

brolly_status_t brolly_pool_charge(brolly_pool_t* pool, uint64_t bytes) {
  BROLLY_BEGIN_CALL(pool);
  brolly_lock();
  brolly_status_t status = brolly_pool_charge_locked(pool, bytes);
  brolly_unlock();
  return status;
}

void brolly_pool_refund(brolly_pool_t* pool, uint64_t bytes) {
  if (brolly_process_forked()) return;
  brolly_lock();
  pool->charged_bytes -= bytes;
  brolly_unlock();
}

brolly_pool_budget_t brolly_pool_budget(brolly_pool_t* pool) {
  brolly_lock();
  brolly_pool_budget_t budget = {pool->charged_bytes, pool->max_bytes};
  for (brolly_link_t* link = pool->heap.slabs.first; link; link = link->next) {
    const brolly_slab_t* slab = BROLLY_OWNER(link, brolly_slab_t, link);
    if (!brolly_slab_is_free(slab)) budget.held_bytes += slab->bytes;
  }
  brolly_unlock();
  return budget;
}

void brolly_pool_drain(brolly_pool_t* pool, uint64_t spare_bytes) {
  if (!pool || brolly_process_forked()) return;
  brolly_lock();
  brolly_heap_reap(&pool->heap);
  pool->demand_bytes = brolly_pool_used_locked(pool);
  uint64_t keep_bytes = pool->demand_bytes + spare_bytes;
  uint64_t floor = brolly_pool_floor_locked(pool);
  brolly_pool_shed_locked(pool, keep_bytes > floor ? keep_bytes : floor);
  for (brolly_link_t* link = pool->heap.slabs.first; link && !spare_bytes; link = link->next) {
    BROLLY_OWNER(link, brolly_slab_t, link)->is_unwanted = true;
  }
  brolly_unlock();
}
