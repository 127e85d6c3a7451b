// Pools: a heap or the vendor's allocator, with limits and statistics.
#ifndef BROLLY_RUNTIME_POOL_H_
#define BROLLY_RUNTIME_POOL_H_

#include "src/runtime/device.h"
#include "src/runtime/heap.h"

// Far above any device's memory, and far enough below 2^64 that sums of sizes cannot overflow.
#define BROLLY_MAX_ALLOCATION (1ULL << 48)
// Vendors' pools reserve memory in steps of this.
#define BROLLY_VENDOR_POOL_UNIT ((uint64_t)32 << 20)
#define BROLLY_LOAN_BUCKETS 512

struct brolly_pool_t {
  brolly_object_t object;
  brolly_device_t* device;
  // What a reference to the pool counts: itself or, for a default pool, the device that owns it.
  brolly_object_t* lifetime;
  brolly_memory_kind_t kind;
  uint32_t flags;
  uint64_t max_bytes;
  void* vendor_pool;

  // Under the runtime's lock.
  brolly_link_t link;
  uint64_t awaited_sequence;  // while among a queue's dying pools
  uint64_t release_threshold;
  bool has_threshold;      // the user has set it
  uint64_t charged_bytes;  // count against the cap, but are in no slab
  uint64_t reach_bytes;    // what slabs and charges could add up to, when the pool last grew
  uint64_t demand_bytes;   // the peak in use since the pool was last drained
  uint64_t vendor_used_bytes;
  uint64_t peak_used_bytes;
  uint64_t peak_reserved_bytes;
  brolly_list_t spare_buffers;
  brolly_heap_t heap;
  brolly_list_t loans[BROLLY_LOAN_BUCKETS];  // blocks known to their owners by address alone
};

static inline uint64_t brolly_round_up(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

static inline uint64_t brolly_pool_used_locked(const brolly_pool_t* pool) {
  return pool->heap.live_bytes + pool->heap.pending_bytes + pool->vendor_used_bytes;
}

// What the user has asked the pool to keep. Only a lack of memory or the user's own trim goes
// below.
static inline uint64_t brolly_pool_floor_locked(const brolly_pool_t* pool) {
  return pool->has_threshold ? pool->release_threshold : 0;
}

// The size of the block for an allocation.
brolly_status_t brolly_pool_block_bytes(uint64_t bytes, uint64_t* out_block_bytes);

// Borrowed.
brolly_status_t brolly_default_pool_locked(brolly_device_t* device, brolly_memory_kind_t kind,
                                           brolly_pool_t** out_pool);
void brolly_default_pools_destroy(brolly_device_t* device);

void brolly_pool_note_peaks_locked(brolly_pool_t* pool);
brolly_status_t brolly_pool_cap_error(const brolly_pool_t* pool, uint64_t bytes);

// These two give free slabs to the driver, and let go of the lock meanwhile.
void brolly_pool_free_slab_locked(brolly_pool_t* pool, brolly_slab_t* slab);
void brolly_pool_shed_locked(brolly_pool_t* pool, uint64_t keep_bytes);

// Trims all the device's pools to their thresholds, or as far as they go.
void brolly_pools_trim(brolly_device_t* device, bool wholly);

// pool_growth.c. Both may let go of the lock.
// Takes a block from the heap, which grows if it has to.
brolly_status_t brolly_pool_take_locked(brolly_pool_t* pool, uint64_t bytes,
                                        const brolly_position_t* after, size_t after_count,
                                        brolly_block_t** out_block);
// Adds to charged_bytes, giving up free slabs if the cap requires it.
brolly_status_t brolly_pool_charge_locked(brolly_pool_t* pool, uint64_t bytes);

#endif  // BROLLY_RUNTIME_POOL_H_
