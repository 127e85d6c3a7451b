// Decides which slab serves an allocation, and when a pool takes memory from the driver.
//
// A pool holds at most twice its demand, the peak in use, plus SLACK_BYTES. Two rules see to that.
// Free slabs go back before a new one would pass the bound. And slabs are divided among blocks only
// while what those could strand stays within the demand, so that enough slabs do come free.
#include "src/base/checked.h"
#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"

// Drivers hand out memory in pages of this size, so a slab wastes nothing as a multiple of it.
#define SLAB_UNIT ((uint64_t)2 << 20)
// Slabs for several blocks grow with the pool, up to this.
#define MAX_SHARED_SLAB ((uint64_t)64 << 20)
// A small block stays out of a slab more than so many times its size, which it might long outlive.
#define MAX_SLAB_RATIO 8
// Small blocks share slabs whatever they might strand, so half of this is left for them.
#define SLACK_BYTES ((uint64_t)48 << 20)
// What is stranded could refuse a request that fits. So a pool strands at most this fraction of
// what its cap or the device leaves it.
#define STRANDABLE_FRACTION 16
// With fewer blocks than this, a capped pool asks the driver for exact sizes.
#define MANY_BLOCKS 64
#define MIN_HEADROOM ((uint64_t)64 << 10)

static uint64_t demand_with_locked(const brolly_pool_t* pool, uint64_t bytes) {
  return brolly_max(pool->demand_bytes, brolly_pool_used_locked(pool) + bytes);
}

static uint64_t max_strandable_locked(const brolly_pool_t* pool, uint64_t bytes) {
  uint64_t reach = pool->reach_bytes < pool->max_bytes ? pool->reach_bytes : pool->max_bytes;
  uint64_t room = reach > pool->charged_bytes ? reach - pool->charged_bytes : 0;
  return brolly_min(demand_with_locked(pool, bytes) + SLACK_BYTES / 2, room / STRANDABLE_FRACTION);
}

static uint64_t new_slab_bytes_locked(const brolly_pool_t* pool,
                                      const brolly_heap_request_t* request) {
  const brolly_heap_t* heap = &pool->heap;
  if (pool->max_bytes != UINT64_MAX) {
    uint64_t shared = brolly_min(SLAB_UNIT, pool->max_bytes / STRANDABLE_FRACTION / 4);
    if (heap->live_count < MANY_BLOCKS || request->bytes > shared / 2) return request->bytes;
    return brolly_round_up(shared, BROLLY_BLOCK_ALIGNMENT);
  }
  uint64_t shared =
      brolly_min(brolly_min(heap->reserved_bytes / 4, MAX_SHARED_SLAB), request->max_slab_bytes);
  if (heap->strandable_bytes + shared > request->max_strandable_bytes) shared = 0;
  return brolly_round_up(brolly_max(request->bytes, shared), SLAB_UNIT);
}

// A free slab that is just too small tells of a tensor that grows in small steps, as a cache does.
// Exact sizes would call the driver at every step.
static uint64_t headroom_locked(const brolly_pool_t* pool, const brolly_heap_request_t* request) {
  const brolly_heap_t* heap = &pool->heap;
  uint64_t step = brolly_max(request->bytes / 16, BROLLY_BLOCK_ALIGNMENT);
  if (heap->strandable_bytes >= request->max_strandable_bytes ||
      !brolly_heap_find_free_slab(heap, request->bytes - step, request->bytes - 1)) {
    return 0;
  }
  // Other tensors may be growing too, so one takes only a part of what may be stranded.
  uint64_t bytes = brolly_min(brolly_max(request->bytes / 8, MIN_HEADROOM),
                              (request->max_strandable_bytes - heap->strandable_bytes) / 4);
  // The tensor's next size must be allowed into the slab.
  bytes = brolly_min(bytes, request->max_slab_bytes - request->bytes);
  return bytes - bytes % BROLLY_BLOCK_ALIGNMENT;
}

static uint64_t room_locked(const brolly_pool_t* pool) {
  return pool->max_bytes - pool->heap.reserved_bytes - pool->charged_bytes;
}

brolly_status_t brolly_pool_charge_locked(brolly_pool_t* pool, uint64_t bytes) {
  uint64_t uncharged = pool->max_bytes - pool->charged_bytes;
  if (room_locked(pool) < bytes && bytes <= uncharged) {
    brolly_pool_shed_locked(pool, uncharged - bytes);
  }
  if (room_locked(pool) < bytes) return brolly_pool_cap_error(pool, bytes);
  pool->charged_bytes += bytes;
  return NULL;
}

static void make_way_locked(brolly_pool_t* pool, const brolly_heap_request_t* request,
                            uint64_t slab_bytes) {
  uint64_t floor = brolly_pool_floor_locked(pool);
  // The driver's free may wait for the device, which a queue's allocation should not risk without
  // need. Any other gives up a slab that a growing tensor has left behind.
  if (request->after_count == 0 && pool->heap.reserved_bytes + slab_bytes > floor) {
    brolly_slab_t* outgrown =
        brolly_heap_find_free_slab(&pool->heap, request->bytes / 2, request->bytes - 1);
    if (outgrown && request->bytes > SLAB_UNIT) brolly_pool_free_slab_locked(pool, outgrown);
  }
  uint64_t bound = 2 * demand_with_locked(pool, request->bytes) + SLACK_BYTES;
  if (floor > bound) bound = floor;
  brolly_pool_shed_locked(pool, bound > slab_bytes ? bound - slab_bytes : 0);
}

// Memory that no process has taken. Where the driver cannot tell, there is taken to be plenty.
static uint64_t available_bytes(const brolly_pool_t* pool) {
  const brolly_device_t* device = pool->device;
  if (pool->kind != BROLLY_MEMORY_DEVICE || !device->driver->unused_memory) {
    return BROLLY_MAX_ALLOCATION;
  }
  size_t bytes = 0;
  brolly_status_t status = device->driver->unused_memory(device->context, &bytes);
  if (status) bytes = BROLLY_MAX_ALLOCATION;
  brolly_status_free(status);
  return bytes;
}

static brolly_status_t add_slab_locked(brolly_pool_t* pool, uint64_t bytes) {
  brolly_device_t* device = pool->device;
  BROLLY_TRY(brolly_pool_charge_locked(pool, bytes));
  brolly_unlock();
  void* slab;
  brolly_status_t status = brolly_device_allocate(device, pool->kind, bytes, &slab);
  uint64_t available = available_bytes(pool);
  brolly_lock();
  pool->reach_bytes =
      available + pool->heap.reserved_bytes + pool->charged_bytes - (status ? bytes : 0);
  pool->charged_bytes -= bytes;
  if (status || brolly_heap_add_slab(&pool->heap, slab, bytes)) return status;
  brolly_unlock();
  device->driver->free(device->context, pool->kind, slab);
  brolly_lock();
  return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
}

static brolly_status_t grow_locked(brolly_pool_t* pool, const brolly_heap_request_t* request,
                                   uint64_t slab_bytes) {
  make_way_locked(pool, request, slab_bytes);
  brolly_status_t status = add_slab_locked(pool, slab_bytes);
  if (brolly_status_code(status) != BROLLY_OUT_OF_MEMORY || slab_bytes == request->bytes) {
    return status;
  }
  brolly_status_free(status);
  return add_slab_locked(pool, request->bytes);
}

brolly_status_t brolly_pool_take_locked(brolly_pool_t* pool, uint64_t bytes,
                                        const brolly_position_t* after, size_t after_count,
                                        brolly_block_t** out_block) {
  brolly_heap_t* heap = &pool->heap;
  brolly_heap_request_t request = {.bytes = bytes,
                                   .after = after,
                                   .after_count = after_count,
                                   .max_slab_bytes = MAX_SLAB_RATIO * bytes,
                                   .max_strandable_bytes = max_strandable_locked(pool, bytes)};
  uint64_t slab_bytes = new_slab_bytes_locked(pool, &request);
  // Memory that the user has asked the pool to keep is there to be used, whatever it strands.
  bool keeps_all = heap->reserved_bytes <= brolly_pool_floor_locked(pool);
  request.fitting_slab_bytes = keeps_all ? UINT64_MAX : slab_bytes;

  *out_block = brolly_heap_take(heap, &request);
  if (!*out_block && heap->pending.first) {
    brolly_poll_locked();
    *out_block = brolly_heap_take(heap, &request);
  }
  if (!*out_block) {
    if (slab_bytes == bytes && pool->max_bytes != UINT64_MAX) {
      slab_bytes += headroom_locked(pool, &request);
      request.fitting_slab_bytes = slab_bytes;
    }
    brolly_status_t status = grow_locked(pool, &request, slab_bytes);
    *out_block = brolly_heap_take(heap, &request);
    // A pool that cannot grow uses any place that it has.
    request.fitting_slab_bytes = UINT64_MAX;
    if (!*out_block) *out_block = brolly_heap_take(heap, &request);
    if (!*out_block) return status ? status : brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
    brolly_status_free(status);
  }
  brolly_pool_note_peaks_locked(pool);
  return NULL;
}
