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
  uint64_t growing_bytes;  // being asked of the driver
  uint64_t vendor_used_bytes;
  uint64_t peak_used_bytes;
  uint64_t peak_reserved_bytes;
  brolly_list_t spare_buffers;
  brolly_heap_t heap;
  brolly_list_t loans[BROLLY_LOAN_BUCKETS];  // blocks known to their owners by address alone
};

// The size of the block for an allocation.
brolly_status_t brolly_pool_block_bytes(uint64_t bytes, uint64_t* out_block_bytes);

// Borrowed.
brolly_status_t brolly_default_pool_locked(brolly_device_t* device, brolly_memory_kind_t kind,
                                           brolly_pool_t** out_pool);
void brolly_default_pools_destroy(brolly_device_t* device);

// Takes a block from the heap, letting go of the lock if the pool has to grow.
brolly_status_t brolly_pool_take_locked(brolly_pool_t* pool, uint64_t bytes,
                                        const brolly_position_t* after, size_t after_count,
                                        brolly_block_t** out_block);
void brolly_pool_note_peaks_locked(brolly_pool_t* pool);
brolly_status_t brolly_pool_cap_error(const brolly_pool_t* pool, uint64_t bytes);

// Trims all the device's pools to their thresholds, or as far as they go.
void brolly_pools_trim(brolly_device_t* device, bool wholly);

// Memory of a default pool, outside any queue's order. brolly_pool_take_back accepts NULL.
brolly_status_t brolly_pool_lend(brolly_device_t* device, brolly_memory_kind_t kind, size_t bytes,
                                 void** out_memory);
void brolly_pool_take_back(brolly_device_t* device, brolly_memory_kind_t kind, void* memory);

#endif  // BROLLY_RUNTIME_POOL_H_
